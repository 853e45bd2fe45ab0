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


def resized(cpu, generation, *, wrote="1", annotations=None, both_copies=True):
    """A running pod that asked for 2 cores, whose record says that we were about to give it `wrote`."""
    text = SEAL.close(original.before_resize(stored(a_pod(TWO)), None, {"main": millicores(wrote)})).text
    pod = a_pod(container(cpu=cpu), nodeName="n", annotations={names.ORIGINAL: text} | (annotations or {}))
    pod["status"] = {"conditions": [{"type": names.ORIGINAL, "message": text}]} if both_copies else {}
    pod["metadata"]["generation"] = generation
    return pod


@pytest.mark.parametrize(
    ("cpu", "generation", "request_", "stale"),
    [("2", 1, 2000, True), ("1000m", 2, 2000, False), ("700m", 2, 700, True), ("2", 2, 2000, True)],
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


def test_changes_to_memory_while_our_grow_is_refused_are_no_resize_of_the_cpu():
    cluster = a_cluster()
    shrunk = show(cluster, resized("1", 2))
    record = SEAL.close(original.before_resize(shrunk.pod, shrunk.reading.original, {"main": 2000}))
    for generation in (2, 3, 4, 5):
        pod = a_pod(container(cpu="1", memory=f"{generation}Gi"), annotations={names.ORIGINAL: record.text})
        pod["metadata"]["generation"] = generation
        assert show(cluster, pod).fact.request == 2000


@pytest.mark.parametrize(
    ("change", "floor"),
    [
        (lambda record: record | {"containers": {"main": {"request": "8", "wrote": "1"}}}, 1000),
        (lambda record: record | {"seal": "é"}, 1000),
        (lambda record: record | {"containers": {"main": {"request": "8", "wrote": "3"}}}, 250),
        (lambda record: record | {"containers": {"main": {"request": "lots", "wrote": "1"}}}, 250),
        (lambda record: record | {"uid": "another", "version": 7}, 250),
        (lambda record: [record], 250),
    ],
)
def test_a_record_that_we_did_not_seal_wins_nothing_and_is_kept_if_it_could_be_true(change, floor):
    for both_copies, expected in ((False, (floor, 1000, 1000)), (True, (500, 2000, 2000))):
        pod = resized("1", 2, both_copies=both_copies)
        annotations = pod["metadata"]["annotations"]
        annotations[names.ORIGINAL] = json.dumps(change(json.loads(annotations[names.ORIGINAL])))
        entry = show(a_cluster(), pod)
        assert bounds(entry) == expected and entry.reading.record_is_stale == both_copies


def test_another_pods_record_counts_only_on_a_pod_that_was_created_with_it():
    cluster, copy = a_cluster(), resized("1", 1, both_copies=False)
    copy["metadata"]["name"] = "copy"
    assert show(cluster, copy).fact.request == 2000
    show(cluster, a_pod(container(cpu="1"), name="older"))
    copy["metadata"]["name"] = "older"
    entry = show(cluster, copy)
    assert entry.fact.request == 1000 and entry.reading.record_is_stale, "or the next leader would believe it"


@pytest.mark.parametrize(("cpu", "is_put_back"), [("2", False), ("700m", False), ("1", True)])
def test_a_record_that_restore_has_removed_is_put_back_only_on_a_pod_that_we_left_shrunken(cpu, is_put_back):
    standby, bare = a_cluster(), a_pod(container(cpu=cpu), nodeName="n")
    show(standby, resized("1", 2))
    bare["metadata"]["generation"] = 2 + (not is_put_back)
    entry = show(standby, bare)
    assert entry.reading.record_is_stale == is_put_back
    assert entry.fact.request == (2000 if is_put_back else millicores(cpu))


def test_a_record_under_our_former_key_is_believed_and_sealed_anew():
    seal, pod = original.Seal(SEAL.key), stored(resized("1", 2))
    seal.change_key(b"another")
    record, stale, _ = original.find(pod, seal)
    assert record.requests == {"main": 2000} and stale
    assert original.find(pod, original.Seal(b"another")).doubt


# As version 0.1.0 wrote them, with the key "key": the annotation alone.
RELEASED = [
    (
        '{"version":1,"uid":"uid-pod","generation":1,"containers":{"main":{"request":"2","wrote":"1267m"'
        ',"replaced":"2"}},"seal":"4b81406d82245ac156976c380eb2be75"}',
        [container(cpu="1267m")],
        2,
        {"main": 2000},
    ),
    (
        '{"version":1,"uid":"uid-pod","generation":2,"containers":{"main":{"request":"2","wrote":"1","re'
        'placed":"800m","limit":"3"},"b":{"request":"500m","wrote":"200m"}},"seal":"4f702901bf767f6d8efa'
        '3d69844c99eb"}',
        [container(cpu="800m", limit="3"), container("b", "200m")],
        2,
        {"main": 2000, "b": 500},
    ),
]


@pytest.mark.parametrize(("text", "containers", "generation", "requests"), RELEASED)
def test_a_pod_that_the_first_release_shrank_gets_its_request_back(text, containers, generation, requests):
    pod = a_pod(*containers, nodeName="n", annotations={names.ORIGINAL: text})
    pod["metadata"]["generation"] = generation
    entry = show(a_cluster(), pod)
    assert entry.reading.sizing.split(entry.fact.request) == requests
    assert entry.reading.record_is_stale, "so that the second copy gets written"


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


def test_a_limit_that_someone_lowers_below_the_original_bounds_it_while_it_stands():
    cluster = a_cluster()
    pod = resized("1", 3, annotations=terms(alpha=0.5))
    pod["spec"]["containers"] = [container(cpu="1", limit="1500m")]
    assert bounds(show(cluster, pod)) == (750, 1500, 1500)
    pod["spec"]["containers"] = [container(cpu="1", limit="3")]
    assert bounds(show(cluster, pod)) == (1000, 2000, 2000)


def test_a_pod_whose_owner_has_since_evened_its_memory_comes_back_short_of_becoming_guaranteed():
    pod = resized("1", 3, annotations=terms(alpha=0.5))
    pod["spec"]["containers"] = [container(cpu="1", limit="2", memory="1Gi", memory_limit="1Gi")]
    assert show(a_cluster(), pod).fact.request == 1999
