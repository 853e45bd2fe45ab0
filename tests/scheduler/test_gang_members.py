"""Which pods are members of a gang, and which others count towards it."""

import pytest

from scheduler.kube import Changes, records
from tests.support.builders import a_cluster, a_pod, container, owner, show, stored, terms

KUEUE, GPU = "kueue.x-k8s.io/pod-group-", "example.com/gpu"


def member(name, size=3, **more):
    return a_pod(container(cpu="1"), name=name, annotations=terms(job="train", **{"min-pods": size}), **more)


def succeed(cluster, *manifests):
    cluster.pods.gangs.apply_succeeded(Changes([stored(found) for found in manifests], []))


def is_short(cluster, entry):
    cluster.policy.tick(cluster.clock.now())
    return cluster.policy.obstacle_of(entry.fact.id).name == "SHORT"


@pytest.mark.parametrize(
    ("labels", "annotations", "size"),
    [
        ({}, {"cpushare.io/min-pods": " 4 "}, 4),
        ({}, {"cpushare.io/min-pods": "4", "cpushare.io/alpha": "much"}, 4),
        ({"spark-role": "driver"}, {"cpushare.io/min-pods": "4"}, 1),
        ({"cpushare.io/enabled": "false"}, {"cpushare.io/min-pods": "4"}, 1),
        ({f"{KUEUE}name": "g"}, {f"{KUEUE}total-count": "5"}, 5),
        ({}, {f"{KUEUE}name": "g", f"{KUEUE}total-count": "5"}, 5),
        ({f"{KUEUE}name": "g"}, {f"{KUEUE}total-count": "5", "cpushare.io/min-pods": "2"}, 2),
        ({f"{KUEUE}name": "g"}, {f"{KUEUE}total-count": "5", f"{KUEUE}fast-admission": "true"}, 1),
        ({f"{KUEUE}name": "g"}, {}, 1),
    ],
)
def test_the_size_of_a_pod_s_gang(labels, annotations, size):
    entry = show(a_cluster(), a_pod(container(cpu="1"), labels=labels, annotations=annotations))
    assert entry.fact.min_pods == size


@pytest.mark.parametrize(
    ("key", "text"),
    [*(("min-pods", text) for text in ("0", "-2", "2.5", "four", "", "1e9", "nan")), ("minPods", "4")],
)
def test_a_bad_size_makes_the_pod_fixed_load_that_waits_for_nobody(key, text):
    entry = show(a_cluster(), a_pod(container(cpu="1"), annotations=terms(**{key: text})))
    assert (entry.fact.min_pods, entry.fact.floor) == (1, 1000)
    assert "cpushare.io/min-pods" in entry.reading.annotations.error


def test_a_member_that_another_scheduler_has_bound_counts():
    cluster = a_cluster()
    ours = show(cluster, member("a", 2))
    show(cluster, member("b", 2, schedulerName="default-scheduler"))
    assert is_short(cluster, ours)
    show(cluster, member("b", 2, schedulerName="default-scheduler", nodeName="node"))
    assert not is_short(cluster, ours)


@pytest.mark.parametrize("names", ["ab", "abc"])
@pytest.mark.parametrize(("job", "waits"), [("first", False), ("second", True)])
def test_the_succeeded_pods_of_an_earlier_run_under_the_same_name_do_not_count(job, waits, names):
    cluster = a_cluster()
    succeed(cluster, *(member(name, owners=[owner("Job", "first")]) for name in names))
    assert is_short(cluster, show(cluster, member("d", owners=[owner("Job", job)]))) == waits


def test_a_success_counts_once_whichever_watch_shows_it_first():
    cluster = a_cluster()
    show(cluster, member("a", nodeName="node"))
    waiting = show(cluster, member("b"))
    succeed(cluster, member("a"))
    assert is_short(cluster, waiting)
    cluster.pods.forget("uid-a")
    assert is_short(cluster, waiting)
    show(cluster, member("c"))
    assert not is_short(cluster, waiting)


def test_a_member_that_comes_last_can_be_the_one_that_others_await():
    cluster, term = a_cluster(), {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "head"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    worker, gangs = show(cluster, member("worker", affinity=affinity)).pod, cluster.pods.gangs
    its = gangs.read(worker, False, True)
    assert not gangs.awaits_a_sibling(worker, its)
    show(cluster, member("head", labels={"app": "head"}))
    assert gangs.awaits_a_sibling(worker, its)
    show(cluster, member("head", labels={"app": "head"}, nodeName="node"))
    assert not gangs.awaits_a_sibling(worker, its)


def test_a_deleted_success_counts_while_any_member_lives():
    cluster = a_cluster()
    succeed(cluster, member("a"), member("b"))
    last = show(cluster, member("c"))
    cluster.pods.gangs.apply_succeeded(Changes([], ["uid-a", "uid-b"]))
    assert not is_short(cluster, last)
    cluster.pods.forget("uid-c")
    assert is_short(cluster, show(cluster, member("first-of-the-next")))


def near(app, key="zone"):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def test_members_are_tied_together_once_the_pod_that_met_their_affinity_has_gone():
    cluster, train = a_cluster(), {"app": "train"}
    earlier = show(cluster, a_pod(container(cpu="1"), name="earlier", labels=train, nodeName="node"))
    gang = [show(cluster, member(name, labels=train, affinity=near("train"))) for name in "abc"]
    assert not any(entry.fact.joins for entry in gang)
    cluster.pods.forget(earlier.pod.metadata.uid)
    cluster.pods.read_again(gang[1])
    assert all(entry.fact.joins & entry.fact.leads for entry in gang)


def test_a_head_shares_the_count_of_a_node_s_devices_with_the_members_that_join_it():
    cluster = a_cluster()
    head = show(cluster, member("head", labels={"app": "head"}, containers=with_gpus(1)))
    worker = show(cluster, member("worker", affinity=near("head"), containers=with_gpus(1)))
    assert head.fact.allowance == worker.fact.allowance > 0


def placed(nodes, *manifests):
    """The node of each member, or why it has none. `nodes` gives each one's zone and GPUs."""
    cluster = a_cluster()
    for name, (zone, gpus) in nodes.items():
        status = {"allocatable": {"cpu": "8", "memory": "8Gi", "pods": "110", GPU: str(gpus)}}
        node = {"metadata": {"name": name, "labels": {"zone": zone} if zone else {}}}
        cluster.apply_nodes(Changes([stored(node, records.Node, status=status)], []))
    short = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    vetted = {"status": {"conditions": [short | {"message": "0/1 nodes are available: 1 Insufficient cpu."}]}}
    pods = [show(cluster, manifest | vetted).fact.id for manifest in manifests]
    cluster.policy.tick(cluster.clock.now())
    node_of = cluster.nodes.ids.keys
    return [
        node_of.get(cluster.policy.describe_pod(pod).node) or cluster.policy.obstacle_of(pod).name
        for pod in pods
    ]


def with_gpus(count):
    return [container(cpu="1") | {"resources": {"requests": {"cpu": "1"}, "limits": {GPU: str(count)}}}]


@pytest.mark.parametrize(
    ("nodes", "members", "fits"),
    [([4], [4, 1], False), ([7], [3, 3, 1], True), ([7], [3, 3, 2], False), ([8, 8], [5, 3, 4, 2, 2], True)],
)
def test_members_that_need_different_numbers_of_a_device_share_what_a_node_has(nodes, members, fits):
    gang = [member(f"m{n}", len(members), containers=with_gpus(gpus)) for n, gpus in enumerate(members)]
    found, free = placed({str(n): ("", gpus) for n, gpus in enumerate(nodes)}, *gang), list(nodes)
    assert ("TOO_LARGE" not in found) == fits
    for node, gpus in zip(found, members, strict=True) if fits else ():
        free[int(node)] -= gpus
    assert free == ([0] * len(nodes) if fits else nodes)


@pytest.mark.parametrize(("last", "nodes"), [("x", {"TOO_LARGE"}), ("y", {"a", "c"}), ("", {"a", "c"})])
def test_members_that_shut_each_other_out_of_a_zone_get_one_each(last, nodes):
    apart = {"labels": {"app": "train"}, "affinity": {"podAntiAffinity": near("train")["podAffinity"]}}
    gang = [member(name, 2, **apart) for name in "12"]
    assert set(placed({"a": ("x", 0), "b": ("x", 0), "c": (last, 0)}, *gang)) == nodes


@pytest.mark.parametrize("key", ["zone", "kubernetes.io/hostname"])
def test_roles_that_each_shut_out_only_their_own_like_share_nodes(key):
    def of_role(name, role):
        apart = near(role, key)["podAffinity"]
        return member(name, 4, labels={"app": role}, affinity={"podAntiAffinity": apart})

    gang = [of_role(f"{role}-{n}", role) for role in ("server", "worker") for n in range(2)]
    found = placed({"a": ("x", 0), "b": ("y", 0)}, *gang)
    assert sorted(found[:2]) == sorted(found[2:]) == ["a", "b"]


def test_unlike_members_with_one_host_port_get_a_node_each():
    port = {"ports": [{"containerPort": 80, "hostPort": 80}]}
    gang = [member(f"m{gpus}", 2, containers=[with_gpus(gpus)[0] | port]) for gpus in (1, 2)]
    assert placed({"a": ("", 8)}, *gang) == ["TOO_LARGE"] * 2
    assert sorted(placed({"a": ("", 8), "b": ("", 2)}, *gang)) == ["a", "b"]


@pytest.mark.parametrize(("gpus", "nodes"), [(1, ["TOO_LARGE"] * 4), (2, ["a", "a", "b", "b"])])
def test_members_under_a_spread_constraint_need_room_in_each_zone(gpus, nodes):
    spread = near("train")["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0]
    spec = {
        "containers": with_gpus(1),
        "topologySpreadConstraints": [spread | {"whenUnsatisfiable": "DoNotSchedule"}],
    }
    gang = [member(name, 4, labels={"app": "train"}, **spec) for name in "1234"]
    assert sorted(placed({"a": ("x", 8), "b": ("y", gpus)}, *gang)) == nodes
