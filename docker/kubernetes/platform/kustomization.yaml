# One pair of HAProxies for the Services of many namespaces.
#
# openssl rand -hex 32 > docker/kubernetes/platform/peer.token
# kubectl apply -k docker/kubernetes/platform
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: edge

resources:
  - namespace.yaml
  - rbac.yaml
  - ../haproxy
  - network-policy.yaml

# A changed file gets a new ConfigMap, which rolls the HAProxy pods.
configMapGenerator:
  - name: haproxy
    files: [haproxy.cfg]
  - name: drainward
    files: [drainward.toml]

secretGenerator:
  - name: drainward-peers
    files: [peer.token]

images:
  # Build docker/Dockerfile, push it, and put its name here.
  - name: drainward
    newName: registry.example.com/drainward
    newTag: 0.1.0
