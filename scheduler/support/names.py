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
TERMS = "cpushare.io/terms"  # for the pod's owner to read; on its Event too, with the next two
REASON = "cpushare.io/waits-because"
PLACE = "cpushare.io/place"
HOLDS_NODE = "cpushare.io/holds-node"  # lists which of the next two we have added
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
PLACEHOLDER = "cpushare.io/placeholder"  # a label
PLACEHOLDER_SCHEDULER = "cpushare-placeholder"  # no scheduler has this name
# For a Namespace.
ENABLED = "cpushare.io/enabled"  # a label; on a pod too
LIMIT_EQUALS_REQUEST = "cpushare.io/limit-equals-request"
MAX_PASSED_OVER = "cpushare.io/max-passed-over-seconds"

WRITER_LEASE = "cpushare"
SCHEDULER_LEASE = "cpushare-scheduler"
INJECT_CA = "cpushare.io/inject-ca"  # on the webhook's configuration, if we are to set its caBundle
SEAL_SECRET = "cpushare-seal"
DEFAULT_NAMESPACE = "kube-system"
