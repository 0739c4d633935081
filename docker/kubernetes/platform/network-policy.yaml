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
    # The agent's listener takes no order, but it shows the address of every team's servers.
    - ports: [{ port: 9180 }]
      from:
        - podSelector:
            matchLabels: { app: haproxy }
        - namespaceSelector:
            matchLabels: { drainward/behind: haproxy }
          podSelector:
            matchLabels: { drainward/behind: haproxy }
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
