"""What a pod takes of its node. It checks the scheduler's ledger, so it shares no code with it."""

from collections.abc import Callable

from scheduler.kube.quantities import memory_bytes, millicores
from scheduler.kube.records import Amounts, Container, Pod

MIB = 2**20  # memory is in bytes here, and in MiB in a workload and the node model


def cpu_requested(pod: Pod) -> int:
    return _total(pod, lambda container: container.resources.requests, _cpu)


def memory_requested(pod: Pod) -> int:
    return _total(pod, lambda container: container.resources.requests, _memory)


def cpu_shown(pod: Pod) -> int:
    """The request that is in force: the status's, or the spec's until there is a status."""
    statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses)
    shown = {status.name: status.resources.requests for status in statuses if status.resources}
    return _total(pod, lambda container: shown.get(container.name, container.resources.requests), _cpu)


def cpu_committed(pod: Pod) -> int:
    """Each container at the largest of its spec, its allocation and its status."""
    statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses)

    def largest(container: Container) -> Amounts:
        figures = [container.resources.requests]
        for status in statuses:
            if status.name == container.name and status.resources:
                figures += [status.allocated_resources, status.resources.requests]
        return max(figures, key=_cpu)

    return _total(pod, largest, _cpu)


def cpu_limit(pod: Pod) -> float:
    limits = [_cpu(container.resources.limits) for container in pod.spec.containers]
    return sum(limits) if all(limits) else float("inf")


def _total(pod: Pod, of: Callable[[Container], Amounts], read: Callable[[Amounts], int]) -> int:
    sidecars = starting = 0
    for container in pod.spec.init_containers:
        starting = max(starting, sidecars + read(of(container)))
        if container.restart_policy == "Always":
            sidecars += read(of(container))
    running = sidecars + sum(read(of(container)) for container in pod.spec.containers)
    pod_level = read(pod.spec.resources.requests) if pod.spec.resources else 0
    return (pod_level or max(starting, running)) + read(pod.spec.overhead)


def _cpu(amounts: Amounts) -> int:
    return millicores(amounts.cpu or "0")


def _memory(amounts: Amounts) -> int:
    return memory_bytes(amounts.memory or "0")
