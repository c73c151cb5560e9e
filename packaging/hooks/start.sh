# shellcheck shell=sh
# How both formats start drainhold. Nothing here may fail an installation, or hang it.

# start_with COMMAND...: a start waits its turn behind a kubelet that is still starting, which may take for ever.
start_with() {
  systemctl daemon-reload || true
  systemctl start --no-block drainhold-pods.service || true
  timeout 60 "$@" drainhold.service || echo "drainhold has not started yet: see systemctl status drainhold" >&2
}
