# shellcheck shell=bash
# A Debian that is thrown away afterwards, for `try-deb` and `try-readme`. Both functions need root.

# unpack_debian WORKDIR     Sets `root` to a new Debian. WORKDIR keeps a copy for the next run.
unpack_debian() {
  local work=$1 mirror
  need debootstrap:debootstrap bwrap:bubblewrap nsenter:util-linux pgrep:procps
  if [ ! -d "$work/base" ]; then
    # shellcheck disable=SC2016  # apt expands this field, not the shell
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | head -n 1)
    # debootstrap misses that Ansible needs python3-cffi-backend, and apt would then refuse to install anything.
    local packages=systemd,systemd-sysv,dbus,haproxy,curl,python3,procps,man-db,build-essential,ansible-core
    debootstrap --variant=minbase --include=$packages,python3-cffi-backend bookworm "$work/partial" "$mirror" >/dev/null
    mv "$work/partial" "$work/base"
  fi
  root=$(mktemp -d "$work/root.XXXXXX")
  trap 'rm -rf --one-file-system "$root"' EXIT
  cp -a "$work/base/." "$root"
  cp scripts/package/trials/* "$root/root"
}

# run_in_debian COMMAND [BWRAP ARGUMENT...]     Boots `root` with systemd, in namespaces of its own with no network.
run_in_debian() {
  cgroup=$(findmnt -n -t cgroup2 -o TARGET | head -n 1)$(sed -n 's/^0:://p' /proc/self/cgroup)/new-debian-$$
  mkdir "$cgroup"
  (
    echo "$BASHPID" >"$cgroup/cgroup.procs"
    exec bwrap --unshare-{pid,net,ipc,uts,cgroup} --as-pid-1 --die-with-parent --clearenv --setenv container bwrap \
      --cap-drop CAP_SYS_TIME --cap-drop CAP_SYS_MODULE --cap-drop CAP_SYS_BOOT --cap-drop CAP_SYS_RAWIO \
      --bind "$root" / --dev /dev --proc /proc --ro-bind /proc/sys /proc/sys --tmpfs /run --tmpfs /sys \
      --bind "$cgroup" /sys/fs/cgroup --remount-ro /sys "${@:2}" \
      /bin/sh -c 'mount --make-rshared / && exec /lib/systemd/systemd'
  ) &
  sandbox=$!
  trap throw_debian_away EXIT

  until init=$(pgrep -P "$sandbox" -x systemd) && [ -S "/proc/$init/root/run/systemd/private" ]; do
    kill -0 "$sandbox" || fail "systemd did not start"
    sleep 0.2
  done
  nsenter --target "$init" --mount --pid --net --ipc --uts --root --wd env -i HOME=/root LANG=C.UTF-8 \
    PATH=/usr/sbin:/usr/bin bash -c "cd /root && $1"
}

throw_debian_away() {
  [ -z "${init:-}" ] || kill -KILL "$init"
  wait "$sandbox" || true
  find "$cgroup" -depth -type d -delete
  rm -rf --one-file-system "$root"
}
