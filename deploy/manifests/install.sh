#!/bin/sh
# Installs or upgrades cpushare without Helm: install.sh IMAGE
# It applies the manifests beside it, and supplies what they cannot hold: your image and the cluster's version.
set -eu

image=${1:?usage: install.sh IMAGE, such as registry.example.com/cpushare:0.1.0}
manifests=$(dirname "$0")
namespace=cpushare-system
version=$(kubectl get --raw /version | sed -n 's/.*"gitVersion": *"\(v[0-9.]*\).*/\1/p')
: "${version:?cannot read the version of the cluster}"

kubectl apply --filename "$manifests/namespace.yaml"
# The first release's class preempts, and cannot be changed.
kubectl delete priorityclass --field-selector metadata.name=cpushare --selector app.kubernetes.io/name=cpushare >/dev/null

sed -e "s|image: cpushare:.*|image: $image|" -e "s|\(image: .*/kube-scheduler\):.*|\1:$version|" \
  "$manifests/cpushare.yaml" | kubectl apply --filename -
