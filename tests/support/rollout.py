"""A namespace's way into cpushare and out again, the same on virtual nodes and on kind."""

import time

from scheduler.kube.quantities import millicores, parse
from tests.support.cluster import wait_for
from tests.support.scheduler_rig import is_gated, requests_of

ENABLED = "cpushare.io/enabled"


def change_namespace(pods, enabled=..., **annotations):
    """None removes the label, or an annotation. Underscores stand for hyphens."""
    ours = {f"cpushare.io/{key.replace('_', '-')}": text for key, text in annotations.items()}
    metadata = {"annotations": ours} if ours else {}
    metadata |= {} if enabled is ... else {"labels": {ENABLED: enabled}}
    pods.plane.request("PATCH", f"/api/v1/namespaces/{pods.namespace}", {"metadata": metadata})


def containers_of(pods, *names):
    """What an eviction or a restart would change."""
    return {
        name: [pod["metadata"]["uid"], pod["metadata"].get("deletionTimestamp")]
        + [(shown.get("containerID"), shown["restartCount"], shown["state"]) for shown in statuses]
        for name in names
        if (pod := pods.get(name)) and (statuses := pod["status"]["containerStatuses"])
    }


def label_crowd_and_remove_the_label(pods, node, image="none"):
    """No manifest here mentions cpushare."""
    plane = pods.plane
    allocatable = plane.request("GET", f"/api/v1/nodes/{node}")["status"]["allocatable"]

    def free():
        query = f"fieldSelector=spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
        there = plane.request("GET", f"/api/v1/pods?{query}")["items"]
        return millicores(allocatable["cpu"]) - sum(sum(requests_of(pod).values()) for pod in there)

    def submit(name, cpu, memory="1Mi"):
        resources = {"requests": {"cpu": f"{cpu}m", "memory": memory}}
        spec = {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "restartPolicy": "OnFailure",
            "terminationGracePeriodSeconds": 1,
            "containers": [
                {"name": "main", "image": image, "command": ["sleep", "infinity"], "resources": resources}
            ],
        }
        return pods.submit({"metadata": {"name": name}, "spec": spec})

    def shares():
        return {name: pods.share(name) for name in crowd}

    def settled():
        """No resize is under way, and no request that is not back would fit."""
        specs = {name: requests_of(pods.get(name))["main"] for name in crowd}
        room = free()
        return specs == shares() and all(cpu == request or request - cpu > room for cpu in specs.values())

    assert submit("before", 10)["spec"]["schedulerName"] == "default-scheduler"
    pods.wait_for_phase("before")
    # Three of these do not fit, and two do. Two that take most of the memory do not fit either.
    request, most = free() * 2 // 5, f"{int(parse(allocatable['memory'])) * 3 // 5 >> 20}Mi"
    crowd = ["first", "second", "third"]

    change_namespace(pods, "true")
    for name, memory in zip(crowd, ("1Mi", "1Mi", most), strict=True):
        assert submit(name, request, memory)["spec"]["schedulerName"] == "cpushare"
        pods.wait_for_phase(name)
    assert is_gated(submit("waits", 10, most))
    assert min(shares().values()) < request and pods.share("before") == 10
    running = containers_of(pods, "before", *crowd)

    change_namespace(pods, None)
    assert submit("after", 0)["spec"]["schedulerName"] == "default-scheduler"
    pods.wait_for_phase("after")
    time.sleep(1)
    wait_for(settled, lambda: f"every request that fits: {shares()} of {request}, {free()} free")
    assert containers_of(pods, *running) == running

    pods.delete(crowd.pop())
    del running["third"]
    pods.wait_for_phase("waits")
    wait_for(lambda: shares() == dict.fromkeys(crowd, request), shares)
    assert containers_of(pods, *running) == running
