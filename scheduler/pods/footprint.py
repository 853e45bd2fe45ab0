"""What a pod takes from its node, counted as kube-scheduler and the kubelet count it."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from scheduler.kube.quantities import count, memory_bytes, millicores
from scheduler.kube.records import Amounts, Container, ContainerStatus, Pod, PodSpec
from scheduler.policy.facts import Kubelet

Containers = tuple[Container, ...]
Devices = tuple[tuple[str, int], ...]
STORAGE = "ephemeral-storage"


class Demand(NamedTuple):
    """One resource of a pod, in the three parts that make up its request."""

    running: int  # app containers and sidecars
    starting: int  # the most that an init container needs, with the sidecars before it
    overhead: int

    @property
    def total(self) -> int:
        return max(self.running, self.starting) + self.overhead


class Standing(NamedTuple):
    spec: int
    held: int
    actual: int
    kubelet: Kubelet


def cpu_of(amounts: Amounts) -> int:
    return millicores(amounts.cpu) if amounts.cpu else 0


def memory_of(amounts: Amounts) -> int:
    return memory_bytes(amounts.memory) if amounts.memory else 0


def is_sidecar(init_container: Container) -> bool:
    return init_container.restart_policy == "Always"


def has_pod_level_resources(spec: PodSpec) -> bool:
    return spec.resources is not None and not spec.resources.requests == spec.resources.limits == Amounts()


def cpu_demand(spec: PodSpec, requests: Mapping[str, int] | None = None) -> Demand:
    """`requests` stands in for the spec's figures, by container name."""
    if spec.resources and spec.resources.requests.cpu:
        return Demand(cpu_of(spec.resources.requests), 0, cpu_of(spec.overhead))
    if not requests:
        return Demand(*_asked(spec.containers, spec.init_containers, cpu_of), cpu_of(spec.overhead))

    def request(container: Container) -> int:
        return requests.get(container.name, cpu_of(container.resources.requests))

    return Demand(*_add_up(spec.containers, spec.init_containers, request), cpu_of(spec.overhead))


def spec_cpu(pod: Pod) -> int:
    """The millicores that the pod's spec asks for now."""
    return cpu_demand(pod.spec).total


def memory(pod: Pod) -> int:
    """In bytes. A container counts at the largest of its spec, unless that is infeasible, and its status."""
    spec = pod.spec
    if spec.resources and spec.resources.requests.memory:
        return memory_of(spec.resources.requests) + memory_of(spec.overhead)
    pending = pod.condition("PodResizePending")
    is_infeasible = pending is not None and pending.reason == "Infeasible"
    statuses = pod.status.container_statuses + pod.status.init_container_statuses
    return _memory(spec.containers, spec.init_containers, statuses, is_infeasible) + memory_of(spec.overhead)


@lru_cache(maxsize=1024)
def _memory(
    apps: Containers, inits: Containers, statuses: tuple[ContainerStatus, ...], infeasible: bool
) -> int:
    shown = {
        status.name: max(memory_of(status.resources.requests), memory_of(status.allocated_resources))
        for status in statuses
        if status.resources is not None
    }

    def request(container: Container) -> int:
        wanted = 0 if infeasible and container.name in shown else memory_of(container.resources.requests)
        return max(wanted, shown.get(container.name, 0))

    return max(_add_up(apps, inits, request))


def scarce(spec: PodSpec) -> Devices:
    """What else the pod takes that a node can run out of: devices, and ephemeral storage."""
    storage = max(_asked(spec.containers, spec.init_containers, _storage_of))
    return devices(spec) + (((STORAGE, storage),) if storage else ())


def _storage_of(amounts: Amounts) -> int:
    return count(amounts.ephemeral_storage or "0")


def devices(spec: PodSpec) -> Devices:
    """How much of each device the pod needs."""
    return _devices(spec.containers, spec.init_containers)


def standing(pod: Pod) -> Standing:
    """The pod's CPU by its spec and by its status, and how far the kubelet has come with the spec."""
    spec = spec_cpu(pod)
    if not pod.spec.node_name:
        return Standing(spec, spec, spec, Kubelet.ACKNOWLEDGED)
    wanted = _resizable_requests(pod.spec.containers, pod.spec.init_containers)
    allocated, actual = {}, {}
    for status in pod.status.container_statuses + pod.status.init_container_statuses:
        if status.resources is not None and status.name in wanted:
            actual[status.name] = shown = cpu_of(status.resources.requests)
            allocated[status.name] = cpu_of(status.allocated_resources) or shown
    kubelet = _progress(pod)
    if actual == wanted == allocated:
        return Standing(spec, spec, spec, kubelet)
    # A container that asks for no CPU may show no resources at all.
    if kubelet == Kubelet.ACKNOWLEDGED and any(
        (cpu and name not in actual)
        or (name in actual and cpu and not cpu == actual[name] == allocated[name])
        for name, cpu in wanted.items()
    ):
        kubelet = Kubelet.WORKING
    largest = {
        name: max(shown, allocated[name], 0 if kubelet == Kubelet.INFEASIBLE else wanted[name])
        for name, shown in actual.items()
    }
    return Standing(spec, cpu_demand(pod.spec, largest).total, cpu_demand(pod.spec, actual).total, kubelet)


def _progress(pod: Pod) -> Kubelet:
    generation, status = pod.metadata.generation, pod.status
    # 1.33 leaves every observedGeneration at 0, and then the status figures alone decide.
    if pending := pod.condition("PodResizePending"):
        if 0 < pending.observed_generation < generation:
            return Kubelet.WORKING
        return Kubelet.INFEASIBLE if pending.reason == "Infeasible" else Kubelet.DEFERRED
    behind = 0 < status.observed_generation < generation
    if behind or status.phase != "Running" or pod.condition("PodResizeInProgress"):
        return Kubelet.WORKING
    return Kubelet.ACKNOWLEDGED


@lru_cache(maxsize=256)
def _resizable_requests(apps: Containers, inits: Containers) -> dict[str, int]:
    return {found.name: cpu_of(found.resources.requests) for found in (*apps, *filter(is_sidecar, inits))}


@lru_cache(maxsize=256)
def _asked(apps: Containers, inits: Containers, read: Callable[[Amounts], int]) -> tuple[int, int]:
    return _add_up(apps, inits, lambda container: read(container.resources.requests))


@lru_cache(maxsize=256)
def _devices(apps: Containers, inits: Containers) -> Devices:
    def need(name: str) -> int:
        return max(_add_up(apps, inits, lambda found: count(dict(found.resources.devices).get(name, "0"))))

    wanted = sorted({name for container in apps + inits for name, _ in container.resources.devices})
    return tuple((name, amount) for name in wanted if (amount := need(name)))


def _add_up(apps: Containers, inits: Containers, request: Callable[[Container], int]) -> tuple[int, int]:
    sidecars = starting = 0
    for container in inits:
        if is_sidecar(container):
            sidecars += request(container)
        else:
            starting = max(starting, sidecars + request(container))
    return sidecars + sum(map(request, apps)), starting
