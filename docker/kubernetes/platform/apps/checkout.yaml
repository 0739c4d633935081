# A canary. A version that is rolled back never turns Ready, so the Deployment keeps the old pods.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  labels:
    # The component behind-haproxy adds the readiness gate, the preStop hook and the grace period.
    drainward/behind: haproxy
spec:
  replicas: 2
  selector:
    matchLabels: { app: checkout }
  strategy:
    # All new pods start beside the old ones, and no old pod goes until a new one is Ready.
    rollingUpdate: { maxUnavailable: 0, maxSurge: 100% }
  # Longer than all steps and `verify_for` together. After this, `kubectl rollout status` fails.
  progressDeadlineSeconds: 600
  template:
    metadata:
      labels: { app: checkout }
      annotations:
        # The gate stays shut until this version is live and its trial is over.
        drainward/ready-when: live
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: checkout
          image: traefik/whoami:v1.11
          args: [--port, "8000"]
          ports:
            - { name: http, containerPort: 8000 }
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: checkout
  annotations:
    drainward/strategy: canary
    drainward/rollout-steps: "[20, 50]"
    drainward/rollout-step-time: 1m
    drainward/rollout-verify-for: 2m
spec:
  selector: { app: checkout }
  ports:
    - { name: http, port: 80, targetPort: http }
