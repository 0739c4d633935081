# HAProxy on http://localhost:8080, in front of `blue`. docs/docker.md shows a deploy to `green`.
name: drainward-example

x-locked-down: &locked-down
  # One user, since HAProxy and the agent share sockets and the state file.
  user: "65532:65532"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  drainward:
    <<: *locked-down
    build: { context: ../.., dockerfile: docker/Dockerfile }
    volumes:
      # The folder, not the files: an editor replaces a file, and a mount of it would keep the old one.
      - ./config:/etc/drainward:ro
      - run:/run/haproxy
      - state:/var/lib/drainward

  haproxy:
    <<: *locked-down
    image: haproxy:3.2-alpine
    command: [haproxy, -f, /etc/haproxy/haproxy.cfg, -S, /run/haproxy/master.sock]
    # The first container to mount `run` gives it its owner.
    depends_on: [drainward]
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - ./config:/etc/haproxy:ro
      - run:/run/haproxy

  blue:
    <<: *locked-down
    image: traefik/whoami:v1.11
    command: [--port, "8000", --name, blue]

  green:
    <<: *locked-down
    image: traefik/whoami:v1.11
    command: [--port, "8000", --name, green]
    profiles: [next]

volumes:
  run:
  state:
