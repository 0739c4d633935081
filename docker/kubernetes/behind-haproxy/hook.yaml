# The parts that kustomization.yaml copies into each pod. This object itself is not sent to the cluster.
apiVersion: local.drainward/v1
kind: DrainwardHook
metadata:
  name: hook

# The pod is Ready only once every HAProxy has it UP.
readinessGate:
  conditionType: drainward/up

# Holds SIGTERM back until the pod's sessions are over on every HAProxy.
preStop:
  exec:
    command: [/drainward/drainward, wait, --drained, self, --agent, "http://haproxy-peers:9180"]

volumeMount:
  name: drainward
  mountPath: /drainward
  readOnly: true
