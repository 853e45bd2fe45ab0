# The cluster of `cpushare replay --cluster kind`. One node: each of kind's nodes would claim all of the host's cores.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
    image: docker.io/kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
# At its usual 50 requests a second, a replay would measure the default scheduler's rate limit.
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    scheduler:
      extraArgs:
        kube-api-qps: "5000"
        kube-api-burst: "5000"
