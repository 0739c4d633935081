apiVersion: apps/v1
kind: Deployment
metadata:
  name: haproxy
spec:
  replicas: 2
  selector:
    matchLabels: { app: haproxy }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app: haproxy }
    spec:
      serviceAccountName: drainward
      # Only the sidecar gets the token, not the container that faces clients.
      automountServiceAccountToken: false
      # Longer than the hook's timeout and `hard-stop-after` together.
      terminationGracePeriodSeconds: 160
      # One user for both containers, since they share sockets and the state file.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: haproxy }

      initContainers:
        # Hands the binary to HAProxy's container, for its preStop hook.
        - name: install-drainward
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

        # A native sidecar: it starts before HAProxy and stops after it. A startup probe here would hold HAProxy
        # back, and a readiness probe would tie traffic to the agent.
        - name: drainward
          image: drainward
          restartPolicy: Always
          args: [run, --log-format, json]
          ports:
            - { name: drainward, containerPort: 9180 }
          livenessProbe:
            httpGet: { path: /healthz, port: 9180 }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: drainward-config, mountPath: /etc/drainward, readOnly: true }
            - { name: drainward-peers, mountPath: /etc/drainward-peers, readOnly: true }
            - { name: haproxy-config, mountPath: /etc/haproxy, readOnly: true }
            - { name: drainward-state, mountPath: /var/lib/drainward }
            - { name: run, mountPath: /run/haproxy }
            - { name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }

      containers:
        - name: haproxy
          image: haproxy:3.2-alpine
          command: [haproxy, -W, -db, -f, /etc/haproxy/haproxy.cfg, -S, /run/haproxy/master.sock]
          ports:
            - { name: http, containerPort: 8080 }
          # The sidecar's word that the backends are filled. It is asked only until it first says yes.
          startupProbe:
            httpGet: { path: /readyz, port: 9180 }
            periodSeconds: 1
            failureThreshold: 600
          readinessProbe:
            httpGet: { path: /ready, port: 8404 }
            periodSeconds: 2
          lifecycle:
            # Until whatever is in front has stopped sending new connections.
            preStop:
              exec:
                command: [/drainward/drainward, wait-quiet, http, --socket, /run/haproxy/admin.sock, --for, 5s, --timeout, 60s]
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: haproxy-config, mountPath: /etc/haproxy, readOnly: true }
            - { name: run, mountPath: /run/haproxy }
            - { name: drainward, mountPath: /drainward, readOnly: true }

      volumes:
        - { name: drainward, emptyDir: {} }
        - { name: haproxy-config, configMap: { name: haproxy } }
        - { name: drainward-config, configMap: { name: drainward } }
        - { name: drainward-peers, secret: { secretName: drainward-peers, optional: true } }
        - { name: drainward-state, emptyDir: {} }
        - { name: run, emptyDir: { medium: Memory, sizeLimit: 16Mi } }
        - name: token
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap: { name: kube-root-ca.crt }
              - downwardAPI:
                  items:
                    - { path: namespace, fieldRef: { fieldPath: metadata.namespace } }
---
# Where clients come in. Make it a LoadBalancer, or put one in front.
apiVersion: v1
kind: Service
metadata:
  name: haproxy
spec:
  selector: { app: haproxy }
  ports:
    - { name: http, port: 80, targetPort: http }
---
# Where agents find each other, and preStop hooks find them.
apiVersion: v1
kind: Service
metadata:
  name: haproxy-peers
spec:
  clusterIP: None
  # A terminating HAProxy still holds connections, so it must still be asked.
  publishNotReadyAddresses: true
  selector: { app: haproxy }
  ports:
    - { name: drainward, port: 9180 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: haproxy
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: haproxy }
