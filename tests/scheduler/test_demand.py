"""Which waiting pods autoscalers are shown, and as what; and which nodes are held."""

from collections import Counter

import pytest

from scheduler.autoscalers.demand import Demand
from scheduler.autoscalers.holding import NodeHolder, unmarked
from scheduler.autoscalers.placeholders import Placeholders
from scheduler.kube import ApiError, Changes, records, rules
from scheduler.metrics import Metrics
from scheduler.support.names import DO_NOT_DISRUPT, HOLDS_NODE, SAFE_TO_EVICT
from tests.support.builders import a_cluster, a_pod, container, show, show_rule, stored, terms

GATED = [{"name": "cpushare.io/queue"}]
FULL = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def full_cluster(nodes=1, cores=4):
    cluster = a_cluster({"policy": {"exposeAfterSeconds": 0}})
    status = {"allocatable": {"cpu": str(cores), "memory": "256Gi", "pods": "110"}}
    for index in range(nodes):
        name = f"node-{index}"
        cluster.apply_nodes(Changes([stored({"metadata": {"name": name}}, records.Node, status=status)], []))
        show(cluster, a_pod(container(cpu=str(cores)), name=name, nodeName=name, schedulerName="other"))
    return cluster


def wait(cluster, name, count=1, cpu="1", says=None, **more):
    status = (
        {"status": {"conditions": [FULL | {"message": f"0/1 nodes are available: {says}"}]}} if says else {}
    )
    more = {"schedulingGates": [] if says else GATED, "annotations": terms(job=name)} | more
    for index in range(count):
        show(cluster, a_pod(container(cpu=cpu), name=f"{name}-{index}{bool(says):d}", **more) | status)


def demand(cluster, most=1000):
    cluster.policy.tick(cluster.clock.now())
    return Demand(cluster, most).placeholders()


def by_cpu(shapes):
    return Counter(shape.cpu for shape in shapes.elements())


def test_only_pods_that_a_new_node_would_start_count():
    cluster = full_cluster()
    wait(cluster, "in-quota", 10, namespace="default", cpu="2")
    show_rule(cluster, rules.ResourceQuota, hard={"requests.cpu": "11"})  # of which the running pod has 4
    wait(cluster, "gated", 5, cpu="3", namespace="b", schedulingGates=[*GATED, {"name": "kueue"}])
    claim = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    wait(cluster, "lost", 5, cpu="1500m", namespace="c", **claim)
    wait(cluster, "lost", cpu="1500m", namespace="c", says='persistentvolumeclaim "data" not found.', **claim)
    assert by_cpu(demand(cluster)) == {2000: 3}


def test_a_placeholder_goes_where_the_pod_and_its_volumes_may():
    cluster = full_cluster()
    term = {"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["far"]}]}
    claims, volumes, *_ = cluster.pods.verdicts.volumes.stores
    spec = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term, term]}}}
    more = {"volumes": []}
    for name in map(str, range(12)):  # whose terms must not multiply
        volume = stored({"metadata": {"name": name, "namespace": ""}, "spec": spec}, volumes.kind)
        volumes.apply(Changes([volume], []))
        claim = stored({"metadata": {"name": name}, "spec": {"volumeName": name}}, claims.kind)
        claims.apply(Changes([claim], []))
        more["volumes"].append({"name": name, "persistentVolumeClaim": {"claimName": name}})
    more["tolerations"] = [{"key": "spot", "operator": "Exists"}]
    wait(cluster, "job", 5, **more)
    wait(cluster, "job", says="1 Insufficient cpu.", **more)
    [(shape, count)] = demand(cluster).items()
    assert count == 5 and shape.nodes.affinity == volume.spec.node_affinity.required
    assert [toleration.key for toleration in shape.nodes.tolerations] == ["spot"]


def test_namespaces_and_their_kinds_of_pod_take_turns_at_the_cap():
    cluster = full_cluster()
    wait(cluster, "huge", 100, cpu="900", namespace="a")
    wait(cluster, "plain", 100, cpu="1", namespace="a")
    wait(cluster, "other", 100, cpu="2", namespace="b")
    assert by_cpu(demand(cluster, most=20)) == {900_000: 5, 1000: 5, 2000: 10}


def test_the_headroom_of_many_nodes_cannot_swallow_the_demand():
    cluster = full_cluster(nodes=0)
    status = {"allocatable": {"cpu": "64", "memory": "256Gi", "pods": "110"}}
    names = [f"node-{index}" for index in range(500)]
    nodes = [stored({"metadata": {"name": name}}, records.Node, status=status) for name in names]
    cluster.apply_nodes(Changes(nodes, []))
    running = [show(cluster, a_pod(container(cpu="61"), name=name, nodeName=name)).fact for name in names]
    cluster.pods.untold.update({fact.id: fact._replace(request=90_000, ceiling=90_000) for fact in running})
    cluster.policy.observe_use([fact.id for fact in running], [90_000] * 500, 0)
    wait(cluster, "job", 100, cpu="500m", annotations={})
    assert by_cpu(demand(cluster)) == {4000: 13}  # 52 cores, of which none fits the 3 that each node has free


def test_a_gang_counts_once_it_has_all_its_members():
    cluster = full_cluster()
    wait(cluster, "short", 2, cpu="1", annotations=terms(job="short", **{"min-pods": 3}))
    wait(cluster, "whole", 2, cpu="2", annotations=terms(job="whole", **{"min-pods": 2}))
    wait(cluster, "large", 30, cpu="3", annotations=terms(job="large", **{"min-pods": 30}))
    assert by_cpu(demand(cluster)) == {2000: 2, 3000: 30}


def wait_as_gang(cluster, name, count, size, **more):
    wait(cluster, name, count, annotations=terms(job=name, **{"min-pods": size}), **more)


def test_a_gang_counts_whole_or_not_at_all():
    cluster = full_cluster()
    wait_as_gang(cluster, "over-the-cap", 30, 30, cpu="1", namespace="a")
    wait_as_gang(cluster, "one", 12, 12, cpu="2", namespace="b")
    wait_as_gang(cluster, "two", 13, 13, cpu="3", namespace="c")
    wait_as_gang(cluster, "elastic", 40, 2, cpu="1500m", namespace="d")
    assert by_cpu(demand(cluster, most=24)) == {2000: 12, 1500: 12}


def test_a_gang_whose_claim_is_missing_brings_no_node():
    cluster = full_cluster()
    claim = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    wait_as_gang(cluster, "large", 30, 30, cpu="3", **claim)
    assert not demand(cluster)
    claims = cluster.pods.verdicts.volumes.stores[0]
    claims.apply(Changes([stored({"metadata": {"name": "data"}}, claims.kind)], []))
    assert by_cpu(demand(cluster)) == {3000: 30}


@pytest.mark.parametrize(
    ("hard", "shown"),
    [({"secrets": "1"}, 20), ({"pods": "11"}, 5), ({"memory": "8Gi"}, 0), ({"limits.cpu": "9"}, 0)],
)
def test_placeholders_leave_our_replicas_room_in_any_quota(hard, shown):
    cluster = full_cluster()
    show_rule(cluster, rules.ResourceQuota, hard=hard)
    wait(cluster, "job", 20, namespace="tenant")
    cluster.policy.tick(cluster.clock.now())
    assert len(Placeholders(None, cluster, 1000, "", Metrics()).wanted()) == shown


MARKED = {DO_NOT_DISRUPT: "true", SAFE_TO_EVICT: "false", HOLDS_NODE: f"{DO_NOT_DISRUPT},{SAFE_TO_EVICT}"}


def test_an_annotation_that_the_owner_has_changed_since_stays():
    pod = stored(a_pod(container(), annotations=MARKED | {DO_NOT_DISRUPT: "2h"}))
    assert unmarked(pod).keys() == {HOLDS_NODE, SAFE_TO_EVICT}


async def test_a_pod_that_may_not_be_unmarked_holds_up_no_other():
    class Refusing(list):
        async def patch(self, path, *_, **__):
            self.append(path)
            raise ApiError(403, "denied")

    cluster, asked = full_cluster(), Refusing()
    holder = NodeHolder(asked, cluster, True, Metrics())
    for name in "ab":
        holder.observed(show(cluster, a_pod(container(), name=name, nodeName="node-0", annotations=MARKED)))
    await holder.look()
    await holder.look()
    assert sorted(path[-1] for path in asked) == ["a", "b"]
