apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      labels:
        # Lets the preStop hook through the NetworkPolicy.
        drainward/behind: haproxy
    spec:
      # Longer than `drain_timeout`: the kubelet ends the preStop hook after this.
      terminationGracePeriodSeconds: 3700
      initContainers:
        # Hands the binary to an image that has no shell and no curl.
        - name: drainward
          image: drainward
          args: [install-self, /drainward]
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 64Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: drainward, mountPath: /drainward }
      volumes:
        - { name: drainward, emptyDir: {} }
