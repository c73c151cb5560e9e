//! Steps that the scenarios about shutdowns and faults have in common.

use serde_json::Value;

use super::{Lab, Node, Timeline, Volume, eventually, eventually_some, items};

impl Lab {
    /// One node, protected on these settings, that runs the database `db`.
    pub fn protected_database(&self, settings: &str) -> (Node, Volume) {
        let node = self.node();
        let disk = self.database("db");
        node.settings(settings);
        node.install();
        self.wait_until_running();
        (node, disk)
    }
}

impl Node {
    /// Begins a shutdown, and returns with its drain waiting for the disk of `db`, until that is mended.
    #[track_caller]
    pub fn begin_stuck_shutdown(&self, lab: &Lab, command: &str) {
        lab.disk("db").never_detaches();
        self.begin_shutdown(command);
        eventually("the drain waits for the detach", || self.since_shutdown().has("a detaching db"));
    }

    /// After a drain and its reboot, or a shutdown that was lost: unmarked, armed once, and running `db` again.
    #[track_caller]
    pub fn wait_until_back_in_service(&self) {
        self.wait_until_restored();
        assert!(!self.is_cordoned(), "the node is back in service");
        self.wait_until_protected();
        self.wait_until_locked();
        self.wait_until_started("db-0");
    }

    /// A pod's status outlasts a reboot, so only the storage log can tell.
    #[track_caller]
    pub fn wait_until_started(&self, pod: &str) {
        let started = |log: Timeline| log.has(&format!("a started {pod}"));
        eventually(&format!("{pod} runs again"), || started(self.since_shutdown()));
    }

    /// Waits until `status` says that the node is unprotected, for a reason with these words.
    #[track_caller]
    pub fn wait_until_unprotected(&self, words: &str) {
        eventually(&format!("the node is unprotected, because of `{words}`"), || {
            let status = self.status();
            status["protected"] == false && status["problems"].to_string().contains(words)
        });
    }

    /// The drain in progress, as `status` has it.
    #[track_caller]
    pub fn drain(&self) -> Value {
        eventually_some("a drain is in progress", || Some(self.status()["drain"].clone()).filter(Value::is_object))
    }

    /// Waits until the reports' outcomes, oldest first, are exactly these.
    #[track_caller]
    pub fn wait_for_outcomes(&self, expected: &[&str]) {
        eventually(&format!("the reports say {expected:?}"), || {
            let reports = self.try_sh("drainhold report --list --json").json();
            items(&reports).iter().rev().map(|report| &report["outcome"]).eq(expected)
        });
    }

    /// Overrides keys of `[Service]`, from the daemon's next start.
    pub fn override_unit(&self, keys: &str) {
        self.write("/etc/systemd/system/drainhold.service.d/scenario.conf", format!("[Service]\n{keys}\n"));
        self.sh("systemctl daemon-reload");
    }

    /// Runs a script that ends the daemon, with its process ID in `$pid`, and waits until a successor answers.
    #[track_caller]
    pub fn replace_daemon(&self, script: &str) {
        let old = self.daemon_pid();
        self.sh(&format!("pid={old}; {script}"));
        eventually("another daemon runs", || {
            let unit = self.sh("systemctl show --property=MainPID,SubState drainhold");
            unit.contains("SubState=running") && !unit.lines().any(|line| line == format!("MainPID={old}"))
        });
    }
}
