# An endpoints file. To deploy, list the new servers and mark the old ones `terminating`.
endpoints:
  - { address: "10.0.0.1:8080", name: app1 }
  - { address: "10.0.0.2:8080", name: app2 }
