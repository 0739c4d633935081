# The HAProxy pods. Whoever includes this adds the ConfigMaps `haproxy` and `drainward`, the ServiceAccount `drainward`
# and, for a `peer_token_file`, the Secret `drainward-peers`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - haproxy.yaml
