"""The nodes that a pod's volume claims rule out. Like `constraints`, in doubt it rules nothing out."""

from collections import Counter, defaultdict
from collections.abc import Collection

from msgspec import field

from scheduler.kube.quantities import count
from scheduler.kube.records import NodeSelector, NodeTerm, Object, Pod, Record, Selector
from scheduler.kube.store import Store
from scheduler.placement.constraints import claims, selects
from scheduler.placement.node_set import Site, selected_by_any

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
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
    volume_handle: str = ""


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


class _DriverSpec(Record, frozen=True):
    storage_capacity: bool = False


class _CsiDriver(Object, frozen=True):
    spec: _DriverSpec = _DriverSpec()


class Volumes:
    def __init__(self) -> None:
        self._claims = Store("/api/v1/persistentvolumeclaims", _Claim)
        self._volumes = Store("/api/v1/persistentvolumes", _Volume)
        self._classes = Store(f"{_STORAGE_API}/storageclasses", _StorageClass)
        self._capacities = Store(f"{_STORAGE_API}/csistoragecapacities", _Capacity)
        self._csi_nodes = Store(f"{_STORAGE_API}/csinodes", _CsiNode)
        self._drivers = Store(f"{_STORAGE_API}/csidrivers", _CsiDriver)
        self.stores = (
            self._claims,
            self._volumes,
            self._classes,
            self._capacities,
            self._csi_nodes,
            self._drivers,
        )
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

    def lacks_a_claim(self, pod: Pod) -> bool:
        return bool(pod.spec.volumes) and not _keys(pod) <= self._claims.keys()

    def affinities(self, pod: Pod) -> list[NodeSelector]:
        """Of the volumes that its claims are bound to, each once."""
        found = (self._affinity_of(self._claims[key]) for key in sorted(_keys(pod) & self._claims.keys()))
        return list(dict.fromkeys(filter(None, found)))

    def ruled_out(self, pod: Pod, sites: dict[str, Site]) -> set[str]:
        if self.holders(pod):
            return set(sites)
        keys = {key for key in _keys(pod) if key in self._claims}
        found = {name for name in sites if self._is_over_limit(name, keys)} if keys else set()
        for key in keys:
            found.update(sites.keys() - self._nodes_for(self._claims[key], sites.values()))
        return found

    def _nodes_for(self, claim: _Claim, sites: Collection[Site]) -> set[str]:
        """Those that can have the claim's volume: the one that it has, a spare one, or a new one."""
        kind = self._classes.get(("", _class_of(claim)))
        if claim.spec.volume_name or kind is None:
            return selected_by_any(_terms(self._affinity_of(claim)), sites)
        if selected := claim.metadata.annotations.get(_SELECTED_NODE):
            return {selected}
        provided = {site.name for site in sites if _provisions(kind, site)}
        if self._drivers.get(("", kind.provisioner), _CsiDriver()).spec.storage_capacity:
            size = count(claim.spec.resources.requests.storage)
            roomy = (
                NodeTerm(pool.node_topology.match_expressions)
                for pool in self._capacities.values()
                if pool.storage_class_name == kind.metadata.name
                and pool.node_topology is not None
                and count(pool.maximum_volume_size or pool.capacity) >= size
            )
            provided &= selected_by_any(roomy, sites)
        spare = (
            volume.spec.node_affinity.required for volume in self._volumes.values() if _suits(volume, claim)
        )
        return provided | selected_by_any((term for found in spare for term in _terms(found)), sites)

    def _affinity_of(self, claim: _Claim) -> NodeSelector | None:
        return self._volumes.get(("", claim.spec.volume_name), _Volume()).spec.node_affinity.required

    def _is_over_limit(self, node: str, keys: set[Key]) -> bool:
        mounted = self._mounted.get(node, Counter())
        for driver in self._csi_nodes.get(("", node), _CsiNode()).spec.drivers or ():
            most = driver.allocatable.count
            if most is not None and len(keys) + len(mounted) > most:
                new, old = (
                    {it for it in map(self._disk_of, group) if it.driver == driver.name}
                    for group in (keys, mounted)
                )
                if new - old and len(new | old) > most:
                    return True
        return False

    def _disk_of(self, key: Key) -> _Csi:
        claim = self._claims.get(key, _Claim())
        if volume := self._volumes.get(("", claim.spec.volume_name)):
            return volume.spec.csi
        return _Csi(self._classes.get(("", _class_of(claim)), _StorageClass()).provisioner, "/".join(key))


def _terms(selector: NodeSelector | None) -> tuple[NodeTerm, ...]:
    return selector.node_selector_terms if selector else (NodeTerm(),)


def _class_of(found: _Claim | _Volume) -> str:
    return found.metadata.annotations.get(_OLD_CLASS, found.spec.storage_class_name)


def _keys(pod: Pod) -> set[Key]:
    return {(pod.metadata.namespace, name) for name in claims(pod)}


def _is_for_one_pod(claim: _Claim) -> bool:
    return "ReadWriteOncePod" in claim.spec.access_modes


def _suits(volume: _Volume, claim: _Claim) -> bool:
    has, wants = volume.spec, claim.spec
    if (
        count(has.capacity.storage) < count(wants.resources.requests.storage)
        or has.volume_mode != wants.volume_mode
    ):
        return False
    if has.claim_ref:
        return has.claim_ref == _Claimant(claim.metadata.namespace, claim.metadata.name)
    return (
        _class_of(volume) == _class_of(claim)
        and set(has.access_modes) >= set(wants.access_modes)
        and selects(wants.selector, volume.metadata.labels)
    )


def _provisions(kind: _StorageClass, site: Site) -> bool:
    return kind.provisioner != _NO_PROVISIONER and any(
        all(site.labels.get(rule.key) in rule.values for rule in topology.match_label_expressions)
        for topology in kind.allowed_topologies or (_Topology(),)
    )
