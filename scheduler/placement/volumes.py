"""The nodes that a pod's volume claims rule out. Like `constraints`, in doubt it rules nothing out."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

from msgspec import field

from scheduler.kube.quantities import count
from scheduler.kube.records import NodeSelector, Object, Pod, Record, Selector
from scheduler.kube.store import Store
from scheduler.placement.constraints import claims, selects
from scheduler.placement.node_set import Site, is_selected

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_STORAGE_API = "/apis/storage.k8s.io/v1"
Key = tuple[str, str]  # a claim's namespace and name


class _Size(Record, frozen=True):
    storage: str = "0"


class _Wanted(Record, frozen=True):
    requests: _Size = _Size()


class _ClaimSpec(Record, frozen=True):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_name: str = ""
    volume_mode: str = "Filesystem"
    resources: _Wanted = _Wanted()
    selector: Selector = Selector()


class _Claim(Object, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


class _Affinity(Record, frozen=True):
    required: NodeSelector | None = None


class _Claimant(Record, frozen=True):
    namespace: str = ""
    name: str = ""


class _Csi(Record, frozen=True):
    driver: str = ""


class _VolumeSpec(Record, frozen=True):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    capacity: _Size = _Size()
    claim_ref: _Claimant | None = None
    node_affinity: _Affinity = _Affinity()
    csi: _Csi = _Csi()


class _Volume(Object, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()


class _Labelled(Record, frozen=True):
    key: str = ""
    values: tuple[str, ...] = ()


class _Topology(Record, frozen=True):
    match_label_expressions: tuple[_Labelled, ...] = ()


class _StorageClass(Object, frozen=True):
    provisioner: str = _NO_PROVISIONER
    allowed_topologies: tuple[_Topology, ...] = ()


class _Capacity(Object, frozen=True):
    storage_class_name: str = ""
    node_topology: Selector | None = None
    capacity: str = "0"
    maximum_volume_size: str | None = None


class _Attachable(Record, frozen=True):
    count: int | None = None


class _Driver(Record, frozen=True):
    name: str = ""
    allocatable: _Attachable = _Attachable()


class _Drivers(Record, frozen=True):
    drivers: tuple[_Driver, ...] | None = None


class _CsiNode(Object, frozen=True):
    spec: _Drivers = field(default_factory=_Drivers)


class Volumes:
    def __init__(self) -> None:
        self._claims = Store("/api/v1/persistentvolumeclaims", _Claim)
        self._volumes = Store("/api/v1/persistentvolumes", _Volume)
        self._classes = Store(f"{_STORAGE_API}/storageclasses", _StorageClass)
        self._capacities = Store(f"{_STORAGE_API}/csistoragecapacities", _Capacity)
        self._csi_nodes = Store(f"{_STORAGE_API}/csinodes", _CsiNode)
        self.stores = (self._claims, self._volumes, self._classes, self._capacities, self._csi_nodes)
        self._users: defaultdict[Key, set[str]] = defaultdict(set)  # the UIDs of bound pods
        self._mounted: defaultdict[str, Counter[Key]] = defaultdict(Counter)  # by node

    def count(self, pod: Pod, sign: int) -> None:
        """A pod has come to its node (1) or left it (-1)."""
        node = pod.spec.node_name
        for key in _keys(pod) if pod.spec.volumes else ():
            (self._users[key].add if sign > 0 else self._users[key].discard)(pod.metadata.uid)
            self._mounted[node][key] += sign
            if not self._users[key]:
                del self._users[key]
            if not self._mounted[node][key]:
                del self._mounted[node][key]
            if not self._mounted[node]:
                del self._mounted[node]

    def holders(self, pod: Pod) -> set[str]:
        """The UIDs of the bound pods that use one of its volumes that only one pod may use."""
        sole = (key for key in _keys(pod) & self._claims.keys() if _is_for_one_pod(self._claims[key]))
        return {uid for key in sole for uid in self._users.get(key, ())}

    def affinities(self, pod: Pod) -> list[NodeSelector | None]:
        """Of the volumes that its claims are bound to."""
        return [self._affinity_of(self._claims[key]) for key in sorted(_keys(pod) & self._claims.keys())]

    def ruled_out(self, pod: Pod, sites: dict[str, Site]) -> set[str]:
        if self.holders(pod):
            return set(sites)
        keys = {key for key in _keys(pod) if key in self._claims}
        found = {name for name in sites if self._is_over_limit(name, keys)} if keys else set()
        for can_have in (self._reach(self._claims[key]) for key in keys):
            found.update(name for name, site in sites.items() if not can_have(site))
        return found

    def _reach(self, claim: _Claim) -> Callable[[Site], bool]:
        """Which nodes can have the claim's volume: the one that it has, a spare one, or a new one."""
        spec = claim.spec
        if spec.volume_name:
            return partial(is_selected, selector=self._affinity_of(claim))
        if selected := claim.metadata.annotations.get(_SELECTED_NODE):
            return lambda site: site.name == selected
        if (kind := self._classes.get(("", spec.storage_class_name))) is None:
            return lambda site: True
        spare = {
            found.spec.node_affinity.required for found in self._volumes.values() if _suits(found, claim)
        }
        pools = [pool for pool in self._capacities.values() if pool.storage_class_name == kind.metadata.name]
        size = count(spec.resources.requests.storage)
        roomy = {
            pool.node_topology for pool in pools if count(pool.maximum_volume_size or pool.capacity) >= size
        }

        def can_have(site: Site) -> bool:
            has_room = not pools or any(selects(topology, site.labels) for topology in roomy)
            return (has_room and _provisions(kind, site)) or any(is_selected(site, found) for found in spare)

        return can_have

    def _affinity_of(self, claim: _Claim) -> NodeSelector | None:
        return self._volumes.get(("", claim.spec.volume_name), _Volume()).spec.node_affinity.required

    def _is_over_limit(self, node: str, keys: set[Key]) -> bool:
        mounted = self._mounted.get(node, Counter()).keys()
        new = Counter(map(self._driver_of, keys - mounted))
        for driver in self._csi_nodes.get(("", node), _CsiNode()).spec.drivers or ():
            most = driver.allocatable.count
            if new[driver.name] and most is not None and new[driver.name] + len(mounted) > most:
                used = sum(self._driver_of(key) == driver.name for key in mounted)
                if new[driver.name] + used > most:
                    return True
        return False

    def _driver_of(self, key: Key) -> str:
        spec = self._claims.get(key, _Claim()).spec
        if volume := self._volumes.get(("", spec.volume_name)):
            return volume.spec.csi.driver
        return self._classes.get(("", spec.storage_class_name), _StorageClass()).provisioner


def _keys(pod: Pod) -> set[Key]:
    return {(pod.metadata.namespace, name) for name in claims(pod)}


def _is_for_one_pod(claim: _Claim) -> bool:
    return "ReadWriteOncePod" in claim.spec.access_modes


def _suits(volume: _Volume, claim: _Claim) -> bool:
    has, wants = volume.spec, claim.spec
    return (
        (has.storage_class_name, has.volume_mode) == (wants.storage_class_name, wants.volume_mode)
        and has.claim_ref in (None, _Claimant(claim.metadata.namespace, claim.metadata.name))
        and count(has.capacity.storage) >= count(wants.resources.requests.storage)
        and set(has.access_modes) >= set(wants.access_modes)
        and selects(wants.selector, volume.metadata.labels)
    )


def _provisions(kind: _StorageClass, site: Site) -> bool:
    return kind.provisioner != _NO_PROVISIONER and any(
        all(site.labels.get(rule.key) in rule.values for rule in topology.match_label_expressions)
        for topology in kind.allowed_topologies or (_Topology(),)
    )
