apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: { app: web }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels:
        app: web
        # Lets the preStop hook through the NetworkPolicy.
        drainward/behind: haproxy
    spec:
      # Ready only once every HAProxy has this pod UP.
      readinessGates:
        - conditionType: drainward/up
      # Longer than `drain_timeout`: the kubelet ends the preStop hook after this.
      terminationGracePeriodSeconds: 3700
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }

      initContainers:
        # Hands the binary to an image that has no shell and no curl.
        - name: drainward
          image: drainward
          args: [install-self, /drainward]
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 64Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: drainward, mountPath: /drainward }

      containers:
        - name: web
          image: traefik/whoami:v1.11
          args: [--port, "8000"]
          ports:
            - { name: http, containerPort: 8000 }
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
          lifecycle:
            # Holds SIGTERM back until this pod's sessions are over on every HAProxy.
            preStop:
              exec:
                command: [/drainward/drainward, wait, --drained, self, --agent, "http://haproxy-peers:9180"]
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 128Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: drainward, mountPath: /drainward, readOnly: true }

      volumes:
        - { name: drainward, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: { app: web }
  ports:
    - { name: http, port: 80, targetPort: http }
