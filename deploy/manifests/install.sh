#!/bin/sh
# Installs or upgrades cpushare without Helm: install.sh IMAGE
# It applies the manifests beside it, and supplies what they cannot hold: your image, the cluster's
# version, and a private key for the webhook.
set -eu

image=${1:?usage: install.sh IMAGE, such as registry.example.com/cpushare:0.1.0}
manifests=$(dirname "$0")
namespace=cpushare-system
version=$(kubectl get --raw /version | sed -n 's/.*"gitVersion": *"\(v[0-9.]*\).*/\1/p')
: "${version:?cannot read the version of the cluster}"

kubectl apply --filename "$manifests/namespace.yaml"
# The first release's class preempts, and cannot be changed.
kubectl delete priorityclass --field-selector metadata.name=cpushare --selector app.kubernetes.io/name=cpushare >/dev/null

if [ -z "$(kubectl --namespace $namespace get secret cpushare-webhook --ignore-not-found --output name)" ]; then
  keys=$(mktemp -d)
  trap 'rm -r "$keys"' EXIT
  openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=cpushare \
    -addext "subjectAltName=DNS:cpushare.$namespace.svc" -keyout "$keys/key" -out "$keys/crt"
  kubectl --namespace $namespace create secret tls cpushare-webhook --cert "$keys/crt" --key "$keys/key"
fi
authority=$(kubectl --namespace $namespace get secret cpushare-webhook --output 'jsonpath={.data.tls\.crt}')

sed -e "s|image: cpushare:.*|image: $image|" -e "s|\(image: .*/kube-scheduler\):.*|\1:$version|" \
  -e "s|clientConfig:\$|&\\
    caBundle: $authority|" "$manifests/cpushare.yaml" | kubectl apply --filename -
