"""The record of a pod's original requests, through crashes, edits and others' resizes."""

import json

import pytest

from scheduler.kube.quantities import millicores
from scheduler.pods import original
from scheduler.support import names
from tests.support.builders import (
    SEAL,
    a_cluster,
    a_pod,
    bounds,
    container,
    show,
    stored,
    terms,
)

TWO = container(cpu="2")


def resized(cpu, generation, *, wrote="1", annotations=None):
    """A running pod that asked for 2 cores, whose record says that we were about to give it `wrote`."""
    record = original.before_resize(stored(a_pod(TWO)), None, {"main": millicores(wrote)})
    text = {names.ORIGINAL: SEAL.close(record).text}
    pod = a_pod(container(cpu=cpu), nodeName="n", annotations=text | (annotations or {}))
    pod["metadata"]["generation"] = generation
    return pod


@pytest.mark.parametrize(
    ("cpu", "generation", "request_", "stale"),
    [("2", 1, 2000, False), ("1000m", 2, 2000, False), ("700m", 2, 700, True), ("2", 2, 2000, True)],
)
def test_the_original_survives_a_crash_at_any_point_and_yields_to_anothers_resize(
    cpu, generation, request_, stale
):
    cluster = a_cluster()
    entry = show(cluster, resized(cpu, generation))
    assert (entry.fact.request, entry.reading.record_is_stale) == (request_, stale)


def test_a_resize_back_to_the_figure_that_we_replaced_is_still_someone_elses():
    cluster = a_cluster()
    shrunk = show(cluster, resized("1", 2))
    record = SEAL.close(original.before_resize(shrunk.pod, shrunk.reading.original, {"main": 2000}))
    pod = a_pod(container(cpu="1"), annotations={names.ORIGINAL: record.text})
    pod["metadata"]["generation"] = 4
    assert show(cluster, pod).fact.request == 1000


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record | {"containers": {"main": {"request": "8", "wrote": "1"}}},
        lambda record: record | {"seal": "é"},
        lambda record: record | {"uid": "another", "version": 7},
        lambda record: [record],
    ],
)
def test_a_record_that_we_did_not_seal_for_this_pod_is_ignored(change):
    cluster = a_cluster()
    pod = resized("1", 2)
    annotations = pod["metadata"]["annotations"]
    annotations[names.ORIGINAL] = json.dumps(change(json.loads(annotations[names.ORIGINAL])))
    assert bounds(show(cluster, pod)) == (250, 1000, 1000)


def test_a_shrunken_pod_that_raises_its_floor_or_turns_fixed_cannot_claim_room_at_once():
    for annotations in (terms(alpha=1), terms(alpha="oops")):
        cluster = a_cluster()
        entry = show(cluster, resized("1", 2, annotations=annotations))
        assert bounds(entry) == (1000, 2000, 2000)
        assert entry.reading.sizing.split(1500) == {"main": 1500}


@pytest.mark.parametrize("rules", [{"sidecars": ["logs"]}, {"tinyMillicores": 500}])
@pytest.mark.parametrize("others", [[], [TWO]])
def test_a_shrunken_container_gets_its_request_back_after_the_config_stops_counting_it(rules, others):
    cluster = a_cluster({"pods": rules})
    record = original.before_resize(stored(a_pod(container("logs", "400m"), *others)), None, {"logs": 100})
    annotations = {names.ORIGINAL: SEAL.close(record).text}
    entry = show(cluster, a_pod(container("logs", "100m"), *others, nodeName="n", annotations=annotations))
    assert entry.reading.sizing.split(entry.fact.request).get("logs") == 400


def test_a_limit_that_someone_lowers_below_the_original_becomes_the_original():
    cluster = a_cluster()
    pod = resized("1", 3, annotations=terms(alpha=0.5))
    pod["spec"]["containers"] = [container(cpu="1", limit="1500m")]
    assert bounds(show(cluster, pod)) == (750, 1500, 1500)
