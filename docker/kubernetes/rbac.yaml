apiVersion: v1
kind: ServiceAccount
metadata:
  name: drainward
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drainward
rules:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Only for `readiness_gate` and `version_label`.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Only for `readiness_gate`.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drainward
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: drainward }
subjects:
  - { kind: ServiceAccount, name: drainward }
