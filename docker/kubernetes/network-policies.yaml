apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: haproxy
spec:
  podSelector:
    matchLabels: { app: haproxy }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8080 }]
    # The agent's listener takes no order, but it shows every server's address.
    - ports: [{ port: 9180 }]
      from:
        - podSelector:
            matchLabels: { app: haproxy }
        - podSelector:
            matchLabels: { drainward/behind: haproxy }
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
---
# A request that bypassed HAProxy would not count as a session.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: web
spec:
  podSelector:
    matchLabels: { app: web }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: 8000 }]
      from:
        - podSelector:
            matchLabels: { app: haproxy }
