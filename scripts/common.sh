# shellcheck shell=bash
# What the other scripts share. Sourcing it moves to the top of the checkout.

DRAINWARD_TOOLS=$(realpath -m "${DRAINWARD_TOOLS:-$(dirname "${BASH_SOURCE[0]}")/../.tools}")
export DRAINWARD_TOOLS
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

have() {
  PATH=$DRAINWARD_TOOLS/bin:$PATH:/usr/local/sbin:/usr/sbin:/sbin command -v "$1" >/dev/null
}

as_root() {
  if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

# need PROGRAM:PACKAGE...   Installs the package of each program that is missing, and says so first.
need() {
  local pair missing=()
  for pair in "$@"; do
    have "${pair%%:*}" || missing+=("${pair#*:}")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  have apt-get || fail "install these with your package manager, then try again: ${missing[*]}"
  echo "Installing what is missing: apt-get install ${missing[*]}" >&2
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

need_rust() {
  have cargo || fail "Rust is not installed; get it from https://rustup.rs"
  need cc:build-essential
}

# Any release will do.
need_haproxy() {
  compgen -G "$DRAINWARD_TOOLS/bin/haproxy-*" >/dev/null || need haproxy:haproxy
}
