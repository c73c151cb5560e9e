# shellcheck shell=sh
# What both formats' scripts do. Nothing here may fail an installation or a removal, or hang it.

# False in a chroot or while an image is built.
booted() { [ -d /run/systemd/system ]; }

# start_with COMMAND...: a start waits its turn behind a kubelet that is still starting, which may take for ever.
start_with() {
  systemctl daemon-reload || true
  systemctl start --no-block drainhold-pods.service || true
  timeout 60 "$@" drainhold.service || echo "drainhold has not started yet: see systemctl status drainhold" >&2
}

# The drop-in for logind outlives the daemon, so that a restart never lowers the limit under a shutdown.
withdraw() {
  timeout 40 drainhold restore --timeout 30s ||
    echo "drainhold could not restore this node: if it has a drainhold/marks annotation, undo what that lists" >&2
  systemctl stop drainhold.service drainhold-pods.service || true
  rm -rf /run/drainhold /run/systemd/logind.conf.d/zzzz-drainhold.conf
  rmdir /run/systemd/logind.conf.d 2>/dev/null || true
  systemctl kill --kill-who=main --signal=HUP systemd-logind.service 2>/dev/null || true
}

# The metrics may be in node_exporter's folder, where they would raise the alert for a dead daemon for ever.
remove_metrics() {
  folder=$(drainhold validate 2>/dev/null | sed -n "s/^directory = [\"']\(.*\)[\"']\$/\1/p")
  rm -f "${folder:-/var/lib/drainhold/metrics}/drainhold.prom" || true
}
