"""The nodes that a pod's DRA claims rule out. Like `constraints`, in doubt it rules nothing out."""

import re
from collections import Counter
from collections.abc import Iterator

from scheduler.kube.records import NodeSelector, Object, Pod, Record
from scheduler.kube.store import Store
from scheduler.placement.node_set import Site, is_selected

_API = "/apis/resource.k8s.io/v1"
# How drivers' classes begin. The rest of an expression is not evaluated.
_OF_DRIVER = re.compile(r"""\s*device\.driver\s*==\s*["']([^"']+)["']\s*(&&[^|?]*)?""")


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
    count: int = 1
    admin_access: bool = False


class _Request(Record, frozen=True):
    exactly: _Exactly | None = None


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


class _Device(Record, frozen=True):
    name: str = ""
    allow_multiple_allocations: bool = False


class _SliceSpec(Record, frozen=True):
    driver: str = ""
    pool: _Device = _Device()
    node_name: str = ""  # empty if several nodes can reach it
    devices: tuple[_Device, ...] = ()


class _Slice(Object, frozen=True):
    spec: _SliceSpec = _SliceSpec()


class Devices:
    def __init__(self) -> None:
        self._claims = Store(f"{_API}/resourceclaims", _Claim)
        self._slices = Store(f"{_API}/resourceslices", _Slice)
        self._classes = Store(f"{_API}/deviceclasses", _DeviceClass)
        self.stores = (self._claims, self._slices, self._classes)

    def ruled_out(self, pod: Pod, sites: dict[str, Site]) -> set[str]:
        found: set[str] = set()
        wanted: Counter[str] = Counter()  # by driver; "" for any
        for named in pod.spec.resource_claims + pod.status.resource_claim_statuses:
            claim = self._claims.get((pod.metadata.namespace, named.resource_claim_name), _Claim())
            if allocation := claim.status.allocation:
                found.update(
                    name for name, site in sites.items() if not is_selected(site, allocation.node_selector)
                )
                continue
            for request in claim.spec.devices.requests or ():
                if request.exactly and not request.exactly.admin_access:
                    wanted[self._driver_of(request.exactly.device_class_name)] += request.exactly.count
        for driver, amount in wanted.items():
            free = Counter(self._nodes_of_free(driver))
            found.update(name for name in sites if free[name] + free[""] < amount)
        return found

    def _driver_of(self, device_class: str) -> str:
        selectors = self._classes.get(("", device_class), _DeviceClass()).spec.selectors
        matches = (_OF_DRIVER.fullmatch(selector.cel.expression) for selector in selectors)
        return next((match[1] for match in matches if match), "")

    def _nodes_of_free(self, driver: str) -> Iterator[str]:
        """The node of each free device."""
        allocations = filter(None, (claim.status.allocation for claim in self._claims.values()))
        taken = {result for allocation in allocations for result in allocation.devices.results}
        for spec in (found.spec for found in self._slices.values() if driver in ("", found.spec.driver)):
            for device in spec.devices:
                if (
                    device.allow_multiple_allocations
                    or _Result(spec.driver, spec.pool.name, device.name) not in taken
                ):
                    yield spec.node_name
