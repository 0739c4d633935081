apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    # Lets the preStop hooks of this namespace through the NetworkPolicy.
    drainward/behind: haproxy
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drainward-edge
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drainward }
subjects:
  - { kind: ServiceAccount, name: drainward, namespace: edge }
---
# The name by which preStop hooks find the agents.
apiVersion: v1
kind: Service
metadata:
  name: haproxy-peers
spec:
  type: ExternalName
  externalName: haproxy-peers.edge.svc.cluster.local
