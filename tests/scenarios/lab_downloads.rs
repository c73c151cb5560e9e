//! The lab's own download of a Kubernetes release, against a server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use crate::harness::*;

const PROGRAM: &str = "hello\n";
const CHECKSUM: &str = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03";

/// Serves release 1.30.0, with this for its kubelet, and gives the URL.
fn release_server(kubelet: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head: Vec<_> =
                BufReader::new(&client).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let (status, body) = match path {
                _ if !path.starts_with("/v1.30.0/bin/linux/") => (404, ""),
                _ if path.ends_with(".sha256") => (200, CHECKSUM),
                _ if path.ends_with("/kubelet") => (200, kubelet),
                _ => (200, PROGRAM),
            };
            write!(client, "HTTP/1.0 {status} -\r\n\r\n{body}").unwrap();
        }
    });
    url
}

fn fetch(home: &Path, settings: &[(&str, &str)]) -> Output {
    let mut lab = Command::new(source("tests/lab/lab"));
    // This PATH leaves out micromamba, which would be preferred.
    lab.arg("kubernetes").env_clear().env("PATH", "/usr/bin:/bin").env("LAB_DIR", home).env("LAB_KUBERNETES", "1.30.0");
    Output::of(lab.envs(settings.iter().copied()), "")
}

#[test]
fn a_release_is_kept_only_if_it_matches_its_checksums() {
    let home = tempfile::tempdir().unwrap();

    let damaged = fetch(home.path(), &[("LAB_KUBERNETES_URL", &release_server("hel"))]);
    assert!(!damaged.succeeded() && damaged.stderr.contains("kubelet does not match its checksum"), "{damaged:?}");
    assert!(!home.path().join("kubernetes-1.30.0").exists());

    let url = release_server(PROGRAM);
    let unknown = fetch(home.path(), &[("LAB_KUBERNETES_URL", &url), ("LAB_KUBERNETES", "1.99.0")]);
    assert!(!unknown.succeeded() && unknown.stderr.contains("could not fetch"), "{unknown:?}");

    let folder = fetch(home.path(), &[("LAB_KUBERNETES_URL", &url)]).text();
    assert_eq!(std::fs::read_to_string(Path::new(&folder).join("kubelet")).unwrap(), PROGRAM);

    let elsewhere = tempfile::tempdir().unwrap();
    assert_eq!(fetch(elsewhere.path(), &[("LAB_KUBERNETES_BIN", &folder)]).text(), folder, "a named folder is used");
    std::fs::remove_file(Path::new(&folder).join("kubectl")).unwrap();
    let incomplete = fetch(elsewhere.path(), &[("LAB_KUBERNETES_BIN", &folder)]);
    assert!(!incomplete.succeeded() && incomplete.stderr.contains("has no program kubectl"), "{incomplete:?}");
}
