apiVersion: v1
kind: ServiceAccount
metadata:
  name: drainward
---
# It grants nothing by itself. Each team's namespace has a RoleBinding to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drainward
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Only for `readiness_gate` and `version_label`; `list` also to see that an app was deleted.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Only for `readiness_gate`.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Only for `annotations`.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  # Only for `events`.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # These two only to see that an app was deleted or scaled to zero.
  - apiGroups: [""]
    resources: [services, namespaces]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets]
    verbs: [get]
