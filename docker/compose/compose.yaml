# HAProxy on http://localhost:8080, in front of `web`. docs/docker.md shows a deploy.
name: drainward-example

x-locked-down: &locked-down
  # One user, since HAProxy and the agent share sockets and the state file.
  user: "65532:65532"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  web:
    <<: *locked-down
    image: traefik/whoami:v1.11
    scale: 3
    environment:
      WHOAMI_PORT_NUMBER: 8000
      WHOAMI_NAME: ${GREETING:-blue}

  haproxy:
    <<: *locked-down
    image: haproxy:3.2-alpine
    command: [haproxy, -W, -db, -f, /etc/haproxy/haproxy.cfg, -S, /run/haproxy/master.sock]
    # The first container to mount `run` gives it its owner.
    depends_on: [drainward]
    ports: ["127.0.0.1:8080:8080"]
    volumes:
      - ./config:/etc/haproxy:ro
      - run:/run/haproxy

  drainward:
    <<: *locked-down
    image: drainward
    build: { context: ../.., dockerfile: docker/Dockerfile }
    # No registry has this image, so it is built if it is missing.
    pull_policy: never
    # For `drainward compose up`, and for the page. It takes no order, since the config has no token.
    ports: ["127.0.0.1:9180:9180"]
    volumes:
      # The folder, not the files: an editor replaces a file, and a mount of it would keep the old one.
      - ./config:/etc/drainward:ro
      - run:/run/haproxy
      - state:/var/lib/drainward
      - docker-api:/run/docker-api:ro

  # Whoever has Docker's socket is root on the host. So only this proxy has it, and it passes on nothing but reading.
  docker-api:
    <<: *locked-down
    image: haproxy:3.2-alpine
    command: [haproxy, -W, -db, -f, /etc/haproxy/docker-api.cfg]
    # The owner of the socket.
    user: "0:0"
    network_mode: none
    volumes:
      - ./config:/etc/haproxy:ro
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/run/docker.sock
      - docker-api:/run/docker-api

volumes:
  run:
  state:
  docker-api:
