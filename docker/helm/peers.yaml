# Where agents find each other, and preStop hooks find them. The chart has no place for a second Service.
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
