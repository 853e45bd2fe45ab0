"""The nodes that a pod's DRA claims rule out. Like `constraints`, in doubt it rules nothing out."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache

from scheduler.kube.records import Named, NodeSelector, Object, Pod, Record
from scheduler.kube.store import Store
from scheduler.placement.node_set import Site, is_selected
from scheduler.placement.selectors import Device, context, may_select

_API = "/apis/resource.k8s.io/v1"
MOST_DEVICES = 32  # that Kubernetes allocates to one claim
EVALUATION_SECONDS = 0.1  # of each second; the devices that are left count as selected until the next


class _Expression(Record, frozen=True):
    expression: str = ""


class _Selector(Record, frozen=True):
    cel: _Expression = _Expression()


class _ClassSpec(Record, frozen=True):
    selectors: tuple[_Selector, ...] = ()


class _DeviceClass(Object, frozen=True):
    spec: _ClassSpec = _ClassSpec()


class _Exactly(Record, frozen=True):
    device_class_name: str = ""
    selectors: tuple[_Selector, ...] = ()
    count: int = 1
    admin_access: bool = False


class _Request(Record, frozen=True):
    exactly: _Exactly | None = None
    first_available: tuple[_Exactly, ...] = ()


class _Result(Record, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False


class _Devices(Record, frozen=True):
    requests: tuple[_Request, ...] | None = None  # in a spec
    results: tuple[_Result, ...] = ()  # in an allocation


class _Terms(Record, frozen=True):
    devices: _Devices = _Devices()
    node_selector: NodeSelector | None = None


class _ClaimStatus(Record, frozen=True):
    allocation: _Terms | None = None


class _Claim(Object, frozen=True):
    spec: _Terms = _Terms()
    status: _ClaimStatus = _ClaimStatus()


class _SliceSpec(Record, frozen=True):
    driver: str = ""
    pool: Named = Named()
    node_name: str = ""  # empty if several nodes can reach it
    devices: tuple[Device, ...] = ()


class _Slice(Object, frozen=True):
    spec: _SliceSpec = _SliceSpec()


class Devices:
    def __init__(self) -> None:
        self._claims = Store(f"{_API}/resourceclaims", _Claim)
        self._slices = Store(f"{_API}/resourceslices", _Slice)
        self._classes = Store(f"{_API}/deviceclasses", _DeviceClass)
        self.stores = (self._claims, self._slices, self._classes)
        # For some expressions: by UID, a slice and the devices of it that they select.
        self._selected: Callable[[tuple[str, ...]], dict[str, tuple[_Slice, list[Device]]]] = lru_cache(64)(
            lambda _: {}
        )
        self._second, self._spent = 0, 0.0  # on expressions, in that second

    def ruled_out(self, pod: Pod, sites: dict[str, Site]) -> set[str]:
        found: set[str] = set()
        wanted: Counter[tuple[_Exactly, ...]] = Counter()  # each request's alternatives
        for named in pod.spec.resource_claims + pod.status.resource_claim_statuses:
            claim = self._claims.get((pod.metadata.namespace, named.resource_claim_name), _Claim())
            if allocation := claim.status.allocation:
                found.update(
                    name for name, site in sites.items() if not is_selected(site, allocation.node_selector)
                )
                continue
            for request in claim.spec.devices.requests or ():
                if not (request.exactly and request.exactly.admin_access):
                    wanted[(request.exactly,) if request.exactly else request.first_available] += 1
        for alternatives, times in wanted.items():
            lacking = set(sites if alternatives else ())
            for choice in alternatives:
                free = Counter(self._nodes_of_free(choice))
                needed = choice.count * (times if len(alternatives) == 1 else 1)
                lacking = {name for name in lacking if free[name] + free[""] < needed}
            found |= lacking
        return found

    def _nodes_of_free(self, request: _Exactly) -> Iterator[str]:
        """The node of each free device that may serve the request."""
        allocations = filter(None, (claim.status.allocation for claim in self._claims.values()))
        taken = {result for allocation in allocations for result in allocation.devices.results}
        of_class = self._classes.get(("", request.device_class_name), _DeviceClass()).spec.selectors
        expressions = tuple(selector.cel.expression for selector in of_class + request.selectors)
        for spec, devices in self._select(expressions):
            for device in devices:
                if device.allow_multiple_allocations:
                    yield from [spec.node_name] * MOST_DEVICES
                elif _Result(spec.driver, spec.pool.name, device.name) not in taken:
                    yield spec.node_name

    def _select(self, expressions: tuple[str, ...]) -> Iterator[tuple[_SliceSpec, list[Device]]]:
        selected = self._selected(expressions)
        for uid in selected.keys() - {found.metadata.uid for found in self._slices.values()}:
            del selected[uid]
        for found in self._slices.values():
            spec, last = found.spec, selected.get(found.metadata.uid)
            if last and last[0] is found:
                yield spec, last[1]
                continue
            if self._second != int(time.monotonic()):
                self._second, self._spent = int(time.monotonic()), 0.0
            devices = [
                device
                for device in spec.devices
                if all(self._may_select(one, spec.driver, device) for one in expressions)
            ]
            if self._spent < EVALUATION_SECONDS:
                selected[found.metadata.uid] = found, devices
            yield spec, devices

    def _may_select(self, expression: str, driver: str, device: Device) -> bool:
        if self._spent >= EVALUATION_SECONDS:
            return True
        context()  # its first use is not the expression's cost
        began = time.monotonic()
        answer = may_select(expression, driver, device)
        self._spent += time.monotonic() - began
        return answer
