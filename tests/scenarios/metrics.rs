//! The metrics and the alert rules, with the real node_exporter and promtool.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::harness::*;

fn tool(name: &str) -> PathBuf {
    let path = source("target/tools/bin").join(name);
    assert!(path.exists(), "there is no {name}: run `packaging/setup test`");
    path
}

/// Runs node_exporter on the node, as a user with no rights.
fn start_exporter(node: &Node) {
    node.sh("systemd-run --property=User=nobody /opt/node_exporter --web.listen-address=127.0.0.1:9100 \
             --collector.disable-defaults --web.disable-exporter-metrics \
             --collector.textfile --collector.textfile.directory=/var/lib/drainhold/metrics");
}

fn scrape(node: &Node, series: &str) -> Option<f64> {
    let page = node.try_sh("curl -s http://127.0.0.1:9100/metrics").stdout;
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

#[track_caller]
fn wait_for(node: &Node, series: &str, value: f64) {
    eventually(&format!("node_exporter serves {series} {value}"), || scrape(node, series) == Some(value));
}

#[test]
fn each_alert_fires_for_its_trouble_and_no_other() {
    let stories = source("packaging/prometheus/alerts_test.yaml");
    Output::of(Command::new(tool("promtool")).args(["test", "rules"]).arg(stories), "").text();
}

#[test]
fn node_exporter_serves_the_protection_the_marks_and_the_last_outcome() {
    let lab = Lab::new();
    let a = lab.node();
    fs::copy(tool("prometheus-node-exporter"), a.path("/opt/node_exporter")).unwrap();
    lab.database("db");
    lab.wait_until_running();
    a.install();

    a.reboot();
    start_exporter(&a);

    wait_for(&a, "drainhold_protected", 1.0);
    wait_for(&a, "drainhold_node_marked", 0.0);
    wait_for(&a, r#"drainhold_last_drain_outcome{outcome="drained"}"#, 1.0);
    wait_for(&a, r#"drainhold_last_drain_volumes{state="released"}"#, 1.0);
    wait_for(&a, "node_textfile_scrape_error", 0.0);
    let file = a.read("/var/lib/drainhold/metrics/drainhold.prom");
    Output::of(Command::new(tool("promtool")).args(["check", "metrics"]), &file).text();

    a.sh("drainhold drain --mark-only");
    wait_for(&a, "drainhold_node_marked", 1.0);
    wait_for(&a, "drainhold_drained_by_hand", 1.0);

    let last_drain = || scrape(&a, "drainhold_last_drain_timestamp_seconds");
    let of_the_reboot = last_drain().expect("the reboot's drain has a time");
    a.sh("drainhold drain");
    eventually("a drain is served with no restart after it", || last_drain() > Some(of_the_reboot));

    a.settings("buget = 60");
    a.sh("systemctl reload drainhold");
    wait_for(&a, "drainhold_settings_valid", 0.0);

    a.settings("dry_run = true");
    a.sh("systemctl reload drainhold");
    wait_for(&a, "drainhold_dry_run", 1.0);
    wait_for(&a, "drainhold_protected", 0.0);
}
