//! During a shutdown: what people are told, and how they overrule it.

use crate::harness::*;

/// Logs a user in on a terminal of its own, and copies what appears there to /root/terminal.
const TERMINAL: &str = r#"
import os, struct
master, terminal = os.openpty()
line = os.ttyname(terminal).removeprefix("/dev/").encode()
with open("/run/utmp", "ab") as utmp:
    utmp.write(struct.pack("hi32s4s32s", 7, os.getpid(), line, b"lab", b"root").ljust(384, b"\0"))
with open("/root/terminal", "wb", buffering=0) as screen:
    while True:
        screen.write(os.read(master, 4096))
"#;

const NOBODY: &str = "setpriv --reuid=65534 --regid=65534 --clear-groups";

#[test]
fn a_waiting_shutdown_explains_itself_and_gives_way_to_root_or_to_a_new_annotation() {
    let lab = Lab::new();
    let a = lab.node();
    lab.stateful_set(Pod::new("slow").annotation("drainhold/action", "wait"));
    a.settings("budget = '1h'");
    a.install();
    lab.wait_until_running();
    a.write("/root/terminal.py", TERMINAL);
    a.sh("systemd-run --quiet python3 /root/terminal.py");
    a.sh("systemd-run --quiet sh -c 'drainhold status --watch >/root/watch'");
    eventually("somebody is logged in and watching", || {
        a.try_sh("test -e /root/terminal -a -s /root/watch").succeeded()
    });
    a.patch(json!({"metadata": {"annotations": {"drainhold/proceed": "left over"}}}));
    assert!(a.try_sh("drainhold proceed").stderr.contains("no shutdown is in progress"));

    a.begin_shutdown("systemctl reboot");

    let skip = [&format!("node={}", a.name()), "kubectl annotate --overwrite node $node drainhold/proceed=$(date +%s)"];
    eventually("the terminal says how to skip the wait", || {
        skip.iter().all(|line| a.read("/root/terminal").contains(line))
    });
    eventually("the watch shows the pod", || a.read("/root/watch").contains("slow-0 running"));
    eventually("systemd shows the progress", || {
        a.sh("systemctl status drainhold").contains("draining: 0 of 1 pod gone")
    });
    eventually("kubectl shows the conditions and the Event", || {
        let described = lab.kubectl(&["describe", "node", a.name()]).text();
        ["MaintenancePlanned", "DrainInProgress", "DrainStarted"].iter().all(|word| described.contains(word))
    });
    assert_eq!(a.condition("DrainInProgress")["status"], "True");
    assert_eq!(a.try_sh(&format!("{NOBODY} drainhold status --json")).json()["state"], "draining", "anyone may look");
    let refused = a.try_sh(&format!("{NOBODY} drainhold proceed"));
    assert!(refused.code == Some(1) && refused.stderr.contains("only root"), "{refused:?}");
    a.assert_held("its pod, despite an annotation from before the drain");

    a.patch(json!({"metadata": {"annotations": {"drainhold/proceed": "now"}}}));

    a.finish_reboot();
    assert_eq!(a.read("/root/terminal").matches("drainhold is evicting").count(), 1, "one message");
    assert_eq!(a.report()["outcome"], "overridden");
    let logged = a.journal_of(&["--output=json", "--identifier=drainhold", "PRIORITY=6"]);
    assert!(logged.contains("drain began"), "the journal has it as information: {logged}");
    a.wait_until_restored();
    eventually("the conditions are gone", || a.condition("DrainInProgress").is_null());

    // It runs again by now, or is at least still bound here.
    a.wait_until_protected();
    a.begin_shutdown("systemctl poweroff");
    eventually("the drain waits", || a.status()["drain"]["pods"].to_string().contains("slow-0"));
    a.try_sh("drainhold proceed");
    a.wait_until_off();
    assert!(a.journal().contains("overruled by `drainhold proceed`"));
}
