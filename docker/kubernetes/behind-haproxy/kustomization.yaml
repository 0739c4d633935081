# Gives each Deployment with the label `drainward/behind: haproxy` the readiness gate, the preStop hook
# and the grace period.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
  - hook.yaml

patches:
  - path: pod.yaml
    target: { kind: Deployment, labelSelector: drainward/behind=haproxy }

# A patch would have to know the containers' names, and would replace the pod's other gates.
replacements:
  - source: { kind: DrainwardHook, fieldPath: readinessGate }
    targets:
      - select: { kind: Deployment, labelSelector: drainward/behind=haproxy }
        fieldPaths: ["spec.template.spec.readinessGates.[conditionType=drainward/up]"]
        options: { create: true }
  - source: { kind: DrainwardHook, fieldPath: preStop }
    targets:
      - select: { kind: Deployment, labelSelector: drainward/behind=haproxy }
        fieldPaths: [spec.template.spec.containers.*.lifecycle.preStop]
        options: { create: true }
  - source: { kind: DrainwardHook, fieldPath: volumeMount }
    targets:
      - select: { kind: Deployment, labelSelector: drainward/behind=haproxy }
        fieldPaths: ["spec.template.spec.containers.*.volumeMounts.[name=drainward]"]
        options: { create: true }

# This runs after the replacements. Left in, the object would clash with that of another app in the same namespace.
transformers:
  - |
    apiVersion: builtin
    kind: PatchTransformer
    metadata: { name: drop-hook }
    patch: '{ $patch: delete, apiVersion: local.drainward/v1, kind: DrainwardHook, metadata: { name: hook } }'
