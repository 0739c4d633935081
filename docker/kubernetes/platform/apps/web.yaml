apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels:
    # The component behind-haproxy adds the readiness gate, the preStop hook and the grace period.
    drainward/behind: haproxy
spec:
  replicas: 2
  selector:
    matchLabels: { app: web }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app: web }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: web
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
  name: web
  annotations:
    drainward/session-idle: 5m
spec:
  selector: { app: web }
  ports:
    - { name: http, port: 80, targetPort: http }
