# The HAProxy pods. Whoever includes this adds the ConfigMaps `haproxy` and `drainward`, the Secret `drainward-peers`
# and the ServiceAccount `drainward`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - haproxy.yaml
