"""Every tuned constant of the policy. What an operator may change is in `settings`."""

# The size of a job
WORK_LEFT_POWER = 3  # steep enough that unlike jobs go nearly shortest first, while like ones share
SCARCITY_POWER = 4  # of how full a resource is, beside the fullest; one that is half as full hardly counts
STAGES = 8  # of a job, whose run times are told apart
PRIOR_RUN_SECONDS = 100.0  # long, since room that goes to a long pod by mistake cannot be taken back
LONGEST_RUN_SECONDS = 1000.0  # beyond it, a longer run says nothing more about a job's end
PARTLY_ENDED_PODS = 0.5  # what a running pod counts as: on average it is halfway
SCOUTS = 4  # pods of each stage that go ahead of their job, to show how long its pods run
SERVICE_MEMORY_SECONDS = 1800.0  # the CPU that a job has had fades too, or an old job would never lead
SIZE_CLASSES = 16  # each twice the last
SMALLEST_SIZE = 30_000.0  # requested millicore-seconds, of the first class
FEW_PODS = 16  # jobs up to this many pods all count as equally small
LINGER_SECONDS = 120.0  # for an ended pod's late facts, and for an empty job's next stage

# Measured use
SATURATED_PART = 0.95  # of a node's CPU; above it, use shows what pods get and not what they want
NEARLY_SATURATED_PART = 0.8  # from here on, some pods are slowed now and then
BUSY_PART = 0.9  # of its share; a pod that uses more may be throttled
IDLE_PART = 0.1  # of its request; a pod that uses less loses nothing at its floor
PEER_COST = 2.0  # on a saturated node, what the use of jobs that will not give way counts for besides

# Shares
HELD_BACK_PART = 0.4  # of a busy node's CPU above the floors; with more, too few pods rise above theirs
UNLIKE_WEIGHTS = 8.0  # a millicore's weight in one pod over another's; like jobs stay below it
WORTHWHILE_NODE_PART = 0.1  # of a node; so that a pod larger than the node's free CPU can still grow
HEADROOM_SLACK_PART = 0.5  # of the headroom may be used before it is topped up, which saves resizes
FOREIGN_MARGIN_PART = 0.5  # of the headroom stays free for another scheduler's pod that we have not seen
REFRESH_SECONDS = 15.0  # between solves of a quiet node, whose weights move with pods elsewhere
BACKLOG_SECONDS = 5  # of the write budget; further resizes would be stale before they were sent
LEAST_BACKLOG_PODS = 2048  # so that a small write budget does not shrink the batches to nothing
LEAST_WAKE_SECONDS = 0.05  # while a budget is spent, so that waiting for it is no busy loop

# Retries
FIRST_BACKOFF_SECONDS = 0.5  # doubled at each failure
LONGEST_BACKOFF_SECONDS = 120.0  # a longer one would keep a pod waiting after its obstacle has gone
RELEASE_BACKOFF_PART = 0.2  # of a backoff, since a release that failed holds room meanwhile
REFUSED_SECONDS = 600.0  # a pod that lacks nothing is left alone after an infeasible resize
CONFLICT_RETRY_SECONDS = 0.05  # about how far the watch runs behind
LEAST_THROTTLE_SECONDS = 1.0  # after a 429 that names no time
UNSCHEDULABLE_SECONDS = 3.0  # kube-scheduler's cache may lag ours; it tries again after a second
RELEASE_SECONDS = 30.0  # for kube-scheduler to look at a pod, also across its own failover
PREBIND_SECONDS = 600.0  # between our filter and our bind, as long as kube-scheduler waits for a volume
REFUSALS_TO_PREEMPT = 3  # tries with room; one or two can be a cache that lags
BINDING_SECONDS = 90.0  # the API server gives a request up after 60
EXPOSE_PAUSE_SECONDS = 1.0  # between looks at the queue for autoscalers, which are slower still

# Pods of other schedulers
YIELD_SECONDS = 2.0  # what their scheduler needs to notice room and bind
MOST_YIELD_SECONDS = 10.0  # its longest backoff; a pod that leaves room for longer waits for something else

# Starvation
DRAINING_PART = 0.1  # of the nodes at most, so that drains cost the others little
SPARE_DRAIN_TRIES = 16  # pod classes that may look for a node to drain in vain, in one round
WAKE_SLACK_SECONDS = 0.001  # so that rounding cannot make a wake-up too early

# Gangs
GANG_PATIENCE_PART = 1 / 12  # of a lone pod's: on a busy cluster a gang's room never comes free by chance
GANG_PATIENCE_SECONDS = 10.0  # but no less than this; a shorter drain ends before the pods in the way do
GANG_PREEMPTION_SECONDS = 120.0  # that members keep their room while the next one's victims end
RETRY_SECONDS = 1.0  # within which kube-scheduler looks again at a member that it had refused
MOST_UNPLACED_CLASSES = 16  # of one gang, that may each look at every node in vain
PACKING_STEPS = 20_000  # nodes looked at for other packings of one gang, a tenth of a millisecond or so
PACKING_SCANS = 16  # and so many more for each node and each member

# The length of a tick, during which kube-scheduler's calls wait
BATCH_PODS = 8192  # in one solve, unless the solver asks for more
ADMISSION_STEPS = 1_000_000  # pod classes and nodes looked at, a few milliseconds
LEAST_ADMITTED_PODS = 64  # in one round, however large the queue
SHORT_QUEUE = 32  # pod classes; lining up the twins among so few would cost more than it saves
TWINS_DEPTH = 2  # of each line take part in a round: one to be admitted, and one to find no room
TWINS_DEEPENING = 4  # times as many, each time that the last of them does find room
NEIGHBOUR_STEPS = 500_000  # other schedulers' pods times nodes; the newest pods stand for the rest
LEAST_NEIGHBOUR_PODS = 32  # however many the nodes
MOST_BLOCKER_CLASSES = 64  # without room, that every class behind them is compared with
SORT_SCANS = 16  # what it costs to sort the nodes, in scans of them
LISTS_ABREAST = 16  # nodes' lists of pods that are walked at once, so that the waits for memory overlap
PLANNER_NODES = 64  # the least loaded; a plan for a few hundred pods needs no more

# Scores, of kube-scheduler's 10 points
PLANNED_SCORE = 10
BEST_OTHER_SCORE = 7  # so that the planned node wins unless the pod states a preference
