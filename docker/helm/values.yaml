# Adds drainward to the chart `haproxy` of haproxytech. docs/kubernetes.md has the commands.
fullnameOverride: haproxy
image:
  tag: "3.2"
replicaCount: 2
strategy:
  rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
PodDisruptionBudget: { enable: true, maxUnavailable: 1 }
podLabels: { app: haproxy }

# The account of docker/kubernetes/rbac.yaml. Only the sidecar gets its token.
serviceAccount: { create: false, name: drainward, automountServiceAccountToken: false }

# One user for both containers, since they share sockets and the state file.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
securityContext:
  enabled: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

args:
  defaults: [-f, /usr/local/etc/haproxy/haproxy.cfg, -S, /run/haproxy/master.sock]
containerPorts: { http: 8080, https: null, stat: null }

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
# Longer than the hook's timeout and `hard-stop-after` together.
terminationGracePeriodSeconds: 160

initContainers:
  # Hands the binary to HAProxy's container, for its preStop hook.
  - name: install-drainward
    image: &image registry.example.com/drainward:0.1.0
    args: [install-self, /drainward]
    resources: &resources
      requests: { cpu: 10m, memory: 32Mi }
      limits: { memory: 256Mi }
    securityContext: &restricted
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: { drop: [ALL] }
    volumeMounts:
      - { name: drainward, mountPath: /drainward }

  # A native sidecar: it starts before HAProxy and stops after it.
  - name: drainward
    image: *image
    restartPolicy: Always
    args: [run, --log-format, json]
    ports:
      - { name: drainward, containerPort: 9180 }
    livenessProbe:
      httpGet: { path: /healthz, port: 9180 }
      timeoutSeconds: 5
      failureThreshold: 6
    resources: *resources
    securityContext: *restricted
    volumeMounts:
      - { name: includes, mountPath: /etc/drainward, readOnly: true }
      - { name: drainward-peers, mountPath: /etc/drainward-peers, readOnly: true }
      - { name: haproxy-config, mountPath: /etc/haproxy, readOnly: true }
      - { name: drainward-state, mountPath: /var/lib/drainward }
      - { name: run, mountPath: /run/haproxy }
      - { name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }

extraVolumeMounts:
  - { name: run, mountPath: /run/haproxy }
  - { name: drainward, mountPath: /drainward, readOnly: true }

extraVolumes:
  - { name: drainward, emptyDir: {} }
  - { name: drainward-peers, secret: { secretName: drainward-peers } }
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

# By default this lies inside the folder of haproxy.cfg, which is read-only.
includesMountPath: /etc/drainward
includes:
  drainward.toml: |
    [haproxy]
    socket = "/run/haproxy/admin.sock"
    master_socket = "/run/haproxy/master.sock"
    server_state_file = "/run/haproxy/servers.state"
    config = ["/etc/haproxy/haproxy.cfg"]

    [agent]
    state_dir = "/var/lib/drainward"
    listen = "0.0.0.0:9180"
    peers = ["dns:haproxy-peers:9180"]
    peer_token_file = "/etc/drainward-peers/peer.token"
    # An HAProxy pod on a lost node stays in DNS, and would hold up every deploy.
    peer_timeout = "2m"
    # A new HAProxy pod that cannot fill its backends must not replace one that has.
    startup_timeout = "24h"

    [backend.web]
    source.kubernetes = { service = "web", port = "http", readiness_gate = "drainward/up" }
    session_idle = "15m"
    drain_timeout = "1h"

config: |
  global
      log stdout format raw local0 info
      maxconn 4000
      hard-stop-after 90s
      stats socket /run/haproxy/admin.sock mode 600 level admin
      server-state-file /run/haproxy/servers.state

  defaults
      mode http
      log global
      option httplog
      # A stopping HAProxy lets each keep-alive client go with a response, and does not close under its next request.
      option idle-close-on-response
      option redispatch 1
      retries 3
      load-server-state-from-file global
      timeout connect 2s
      timeout client 1m
      timeout server 1m
      timeout http-request 10s

  frontend http
      bind :8080
      default_backend web

  frontend probes
      bind :8404
      no log
      monitor-uri /ready

  backend web
      balance roundrobin
      option httpchk GET /health
      cookie SRV insert indirect nocache httponly dynamic
      # Any phrase of your own. It keeps cookies from giving pod addresses away.
      dynamic-cookie-key change-this-phrase
      server-template s 64 slot.invalid:80 check inter 1s fastinter 100ms downinter 250ms disabled init-addr last,127.0.0.1
