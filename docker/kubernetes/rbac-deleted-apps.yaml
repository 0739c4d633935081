# Lets the agent see that an app was deleted or scaled to zero. Without it, the app's last pod waits out its grace period.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drainward-deleted-apps
rules:
  - apiGroups: [""]
    resources: [services, namespaces]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drainward-deleted-apps
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: drainward-deleted-apps }
subjects:
  - { kind: ServiceAccount, name: drainward }
