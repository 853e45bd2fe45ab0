# What cpushare's ServiceAccount may do.

# Cluster-wide. `serve --dry-run` needs only these.
read:
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes, limitranges, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]

# Cluster-wide.
write:
  - apiGroups: [""]
    resources: [pods, pods/status, pods/resize]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/binding, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [update]

# In cpushare's own namespace. The Secret is installed empty, and the first replica puts a random key in it.
namespaced:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cpushare, cpushare-scheduler]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [cpushare-seal]
    verbs: [get, patch]
  # The placeholders that show node autoscalers the queue, and the pod whose end makes kube-scheduler retry a preemption.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete, deletecollection]

# Cluster-wide, and only for `serve --webhook-self-signed`, which sets the webhook's caBundle.
certificate:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [cpushare]
    verbs: [get, list, watch, patch]

# Kubernetes' own ClusterRoles, for the kube-scheduler in the same pod. The first also lets cpushare ask
# what a pod that calls it may see.
kubeScheduler:
  - system:kube-scheduler
  - system:volume-scheduler
