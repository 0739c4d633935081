# kubectl apply -k docker/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shop

resources:
  - namespace.yaml
  - rbac.yaml
  - rbac-deleted-apps.yaml
  - haproxy
  - network-policies.yaml
  - example-app.yaml

components:
  - behind-haproxy

# A changed file gets a new ConfigMap, which rolls the HAProxy pods.
configMapGenerator:
  - name: haproxy
    files: [haproxy.cfg]
  - name: drainward
    files: [drainward.toml]

images:
  # Build docker/Dockerfile, push it, and put its name here.
  - name: drainward
    newName: registry.example.com/drainward
    newTag: 0.1.0
