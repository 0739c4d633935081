# shellcheck shell=bash
# What the trials share. They run as root in a Debian that is then thrown away.

step() { echo "==> $*"; }
eventually() { timeout 120 bash -c "until $*; do sleep 0.2; done"; }

# start_apps UNIT UNIT     They listen on the ports 8001 and 8002.
start_apps() {
  local unit port=8001
  systemctl is-system-running --wait || true
  echo '127.0.0.1 localhost' >/etc/hosts
  mkdir -p /srv/app && touch /srv/app/index.html
  for unit in "$@"; do
    printf '[Service]\nExecStart=python3 -m http.server -b 127.0.0.1 -d /srv/app %s\nStandardError=null\n' $((port++)) \
      >"/etc/systemd/system/$unit.service"
  done
  systemctl daemon-reload
  systemctl start "$@"
  eventually 'curl -sf http://127.0.0.1:8001 && curl -sf http://127.0.0.1:8002'
}

# A client of each port, until `stop_load`, which fails if any request did.
start_load() {
  rm -f stop answers
  clients=()
  for port in "$@"; do
    while [ ! -e stop ]; do curl -s -o /dev/null -w '%{http_code}\n' "http://127.0.0.1:$port/?[1-10]" || true; done >>answers &
    clients+=($!)
  done
  eventually '[ -s answers ]'
}
stop_load() {
  touch stop && wait "${clients[@]}"
  grep -aoE '^[0-9]{3}$' answers | sort | uniq -c
  [ "$(grep -aoE '^[0-9]{3}$' answers | sort -u)" = 200 ]
}
