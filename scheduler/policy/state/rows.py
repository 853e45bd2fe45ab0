"""What the policy remembers. Each class says which module writes it."""

from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np

from scheduler.policy.facts import NO_NODE, Pod
from scheduler.policy.records import NO_ROW, Table
from scheduler.policy.strategy import Switches
from scheduler.policy.tuning import SIZE_CLASSES, STAGES

NO_QUOTA = 2**62
UNMEASURED = -1.0


class Stage(IntEnum):
    GONE = 0
    HELD = 1  # by another gate or by its deletion, so it counts for nothing
    QUEUED = 2
    VETTING = 3  # kube-scheduler is being asked where it may run
    PLANNED = 4  # it has a node, where room is being made
    RELEASED = 5  # room is kept while kube-scheduler looks at it
    BINDING = 6
    BOUND = 7


class Resize(IntEnum):
    ACKNOWLEDGED = 0
    WANTED = 1
    SENT = 2
    DEFERRED = 3
    INFEASIBLE = 4
    FAILED = 5


class Lifecycle:
    """A pod's way to a node. Written by `lifecycle`."""

    stage: int
    since: float
    eligible_at: float = -np.inf  # when another gate let it go
    node: int = NO_NODE
    share: int  # with which it is to start
    rank: float  # its place in the order of release
    retry_at: float
    failed_releases: int
    failed_placements: int  # times that it went back to the queue with a backoff
    refusals: int  # of those, the times that it had room and kube-scheduler said no
    open_bindings: int  # that may yet succeed
    accepted_for: int  # the start of its gang for which kube-scheduler has asked to bind it; 0 for none
    has_passed_filter: bool  # since its release, so kube-scheduler is about to bind it
    is_binding_done: bool
    outranks: bool  # kube-scheduler would preempt for it
    is_replica: bool  # of cpushare, and it has asked for room
    took_our_room: bool  # it is another scheduler's, and came to a crowded node


class Resizing:
    """A bound pod's way to a new share. Written by `resize`."""

    state: int
    since: float
    target: int  # 0 for none
    cause: int
    sent: int
    largest_sent: int  # until a fact of the confirming version shows what came of it
    confirming_version: int
    held: int  # the most that the kubelet may count for it
    failures: int
    retry_at: float
    grow_at: float
    refused_until: float
    is_writing: bool
    is_stalled: bool  # its resizes do not go through for now
    is_refused: bool  # so it is fixed load, until then


class Counted:
    """What a pod now adds to the totals, so that it can be taken out again. Written by `totals`."""

    node: int = NO_NODE
    job: int = NO_ROW
    namespace: int
    request: int
    in_quota: int
    weight: float
    committed: int
    promised: int
    floor: int
    wanted: int
    memory: int
    size_class: int
    job_stage: int
    min_pods: int  # 0 unless it is a member of a gang
    foreign_taken: int
    expected_use: float
    before: int  # in its node's list of pods
    after: int
    is_long_running: bool
    is_elastic: bool
    is_unsettled: bool  # it may hold, or be about to hold, another share than `wanted`
    is_solitary: bool  # and in flight
    is_vetting: bool
    is_ready: bool  # no other member need wait for it
    is_in_flight: bool  # between the queue and a node


class PodRow:
    fact: Pod
    job: int  # its job's row
    lifecycle: Lifecycle
    resizing: Resizing
    counted: Counted
    measured_use: float = UNMEASURED
    expected_use: float
    yielded_seconds: float  # for which room was left to another scheduler's pod, as of `yielded_at`
    yielded_at: float
    is_watched: bool  # it is in `Tables.watched`


class NodeRow:
    cpu: int  # allocatable, as are the next two
    memory: int
    slots: int
    headroom: int
    is_known: bool
    is_draining: bool  # it is kept for an overdue pod
    # Totals
    pods: int
    solitary: int  # pods in flight
    unsettled: int
    first: int = NO_ROW  # of its list of pods
    committed: int  # all that its pods may hold, with the room kept for released ones
    bound: int  # the part of that which other schedulers see
    promised: int  # the shares of planned pods
    floors: int  # the least that all its pods can hold
    wanted: int  # what they hold when none is below its request
    requested: int
    used_memory: int
    expected_use: float
    long_running_cpu: int
    long_running_memory: int
    long_running_pods: int
    freed_at: float = -np.inf
    # Other schedulers
    foreign_taken: int  # of the room that we made
    kept_for_foreign: int  # what their waiting pods are about to take
    has_foreign: bool  # one has put a pod here while we watched
    is_foreign_waiting: bool  # whatever we free, their pod would take
    is_reclaiming: bool  # no share above a request, for now
    # Solves
    is_priced: bool  # `price` is from a solve while crowded
    price: float
    utility: float = np.nan
    solved_at: float = -np.inf
    due: float = np.inf
    use_by_size_class: Annotated[np.ndarray, SIZE_CLASSES]


class Gang:
    """Those pods of a job that state `min_pods`."""

    # Totals, without the pods that are being deleted or that another gate holds
    members: int
    stated: int  # the sum of their `min_pods`
    placed: int  # those with a node
    ready: int  # of those, the ones that kube-scheduler has accepted, or that follow the others
    elsewhere: int  # further members that count: they have succeeded, or another scheduler has bound them
    # Written by `gangs`, here and in admission
    starts: int
    failures: int
    retry_at: float
    progressed_at: float  # when it was admitted, or a member was last accepted
    preempts_until: float  # 0 if it does not preempt
    passed_at: float = np.inf


class Stages:
    """A job's pods, by stage. Written by `stages`."""

    waiting: Annotated[np.ndarray, STAGES]
    running: Annotated[np.ndarray, STAGES]
    ended: Annotated[np.ndarray, STAGES]
    ends_less_starts: Annotated[np.ndarray, STAGES]  # summed times


class JobRow:
    gang: Gang
    stages: Stages
    namespace: int
    is_used: bool
    weight: float = 1.0
    stated_weight: float  # summed over its pods that state one
    weighted_pods: int
    running: int  # requests
    waiting: int
    waiting_memory: int
    pods: int
    running_pods: int
    elastic_pods: int
    vetting: int
    in_flight: int
    most_in_flight: int  # 0 for any number
    attained: float  # requested millicore-seconds so far; it fades
    faded_at: float
    served_at: float
    candidate: int  # one of its own, in the round under way. Written by `ranking`
    use_ratio: float = UNMEASURED  # measured use over request


class NamespaceRow:
    weight: float = 1.0
    quota: int = NO_QUOTA
    patience: float = np.inf  # its own bound on being passed over
    running: int  # requests
    running_memory: int
    running_pods: int
    in_quota: int  # requests
    long_running: int  # the part of that which never ends


class Header:
    switches: Switches
    watched: int  # how many rows
    backlog: int  # resizes that are ready to be sent
    vetting: int  # pods
    members_let_out: int  # of gangs, since kube-scheduler last had none to look at
    changes: int  # of the totals that shares depend on, so far
    acceptances: int  # of members of gangs, so far
    news: int  # changes of whatever admission depends on, but for the queue and the time
    use_ratio: float = 1.0  # of all pods
    is_measured: bool


class Tables(NamedTuple):
    pods: Table[PodRow]
    nodes: Table[NodeRow]
    jobs: Table[JobRow]
    namespaces: Table[NamespaceRow]
    header: Table[Header]  # one row
    watched: np.ndarray  # the rows of the pods that a tick must look at
    node_sets: np.ndarray  # node set x node
