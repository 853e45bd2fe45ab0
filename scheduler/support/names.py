"""The names by which cpushare is known in a cluster."""

SCHEDULER = "cpushare"
GATE = "cpushare.io/queue"
FIELD_MANAGER = "cpushare"  # of our resizes; the webhook's matchConditions know it

PREFIX = "cpushare.io/"
ALPHA = "cpushare.io/alpha"
BETA = "cpushare.io/beta"
UTILITY = "cpushare.io/utility"
SHAPE = "cpushare.io/shape"
POINTS = "cpushare.io/points"
WEIGHT = "cpushare.io/weight"
JOB = "cpushare.io/job"
MIN_PODS = "cpushare.io/min-pods"
ORIGINAL = "cpushare.io/original-cpu"
WOKEN = "cpushare.io/woken"  # changed to make kube-scheduler try a pod again
TAKEN = "cpushare.io/opted-in-by"  # on a pod that its namespace's label opted in
LOWERED = "cpushare.io/was-guaranteed"  # names the container that gave up a millicore, to be Burstable
# For a Namespace.
ENABLED = "cpushare.io/enabled"  # a label; on a pod too
LIMIT_EQUALS_REQUEST = "cpushare.io/limit-equals-request"
MAX_PASSED_OVER = "cpushare.io/max-passed-over-seconds"

WRITER_LEASE = "cpushare"
SCHEDULER_LEASE = "cpushare-scheduler"
SEAL_SECRET = "cpushare-seal"
DEFAULT_NAMESPACE = "kube-system"
