# shellcheck shell=sh
# How both formats take drainhold off a node. Nothing here may fail a removal, or hang it.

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
