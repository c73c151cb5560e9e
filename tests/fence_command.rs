//! `drainhold fence` before it has reached a cluster: its arguments, and where it finds a credential.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::process::Command;

struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Its one context is called as its file is, and its server's path tells it from the others. Nothing listens there.
    fn kubeconfig(self, path: &str) -> Self {
        let name = path.rsplit('/').next().unwrap();
        let text = format!(
            "kind: Config\ncurrent-context: {name}\ncontexts: [{{name: {name}, context: {{cluster: {name}, user: u}}}}]\n\
             clusters: [{{name: {name}, cluster: {{server: 'http://127.0.0.1:1/{name}'}}}}]\nusers: [{{name: u, user: {{}}}}]\n"
        );
        self.file(path, &text)
    }

    fn file(self, path: &str, text: &str) -> Self {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    #[track_caller]
    fn expect(&self, variable: &str, args: &[&str], code: i32, words: &str) -> String {
        let mut fence = Command::new(env!("CARGO_BIN_EXE_drainhold"));
        fence.env_clear().env("HOME", self.0.path()).env("KUBECONFIG", variable).current_dir(self.0.path());
        let output = fence.arg("fence").args(args).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(code) && said.contains(words), "{args:?}: {}: {said}", output.status);
        said
    }
}

#[test]
fn kubeconfig_is_found_as_kubectl_finds_it() {
    let home = Home::new().kubeconfig(".kube/config").kubeconfig("first").kubeconfig("second");
    home.expect("", &["n1"], 1, "127.0.0.1:1/config");
    home.expect("absent:first::second", &["n1"], 1, "127.0.0.1:1/first");
    home.expect("first:second", &["n1", "--context", "second"], 1, "127.0.0.1:1/second");
    home.expect("first", &["node/n1", "--kubeconfig", "second"], 1, "node n1 at http://127.0.0.1:1/second");
}

#[test]
fn wrong_kubeconfig_or_context_never_falls_back_to_another_cluster() {
    let home = Home::new().kubeconfig(".kube/config").file("broken", "users: [{token: SECRET\n");
    home.expect("", &["n1", "--kubeconfig", "absent"], 2, "cannot use absent");
    home.expect("absent", &["n1"], 2, "no kubeconfig at absent");
    home.expect("", &["n1", "--context", "confgi"], 2, "which has [\"config\"]");
    assert!(!home.expect("broken", &["n1"], 2, "broken is not a valid kubeconfig").contains("SECRET"));
}

#[test]
fn unreachable_server_is_a_failure_and_not_a_deleted_node() {
    Home::new().kubeconfig("a").expect("a", &["n1", "--powered-off", "--json"], 1, "\"outcome\": \"failed\"");
}

#[test]
fn arguments_that_could_pass_for_proof_or_for_a_name_are_refused() {
    let home = Home::new().kubeconfig(".kube/config");
    for command in ["", " \n", "# to do"] {
        home.expect("", &["n1", "--power-check", command], 2, "the command is empty");
    }
    home.expect("", &["n1", "--power-check", "false", "--powered-off"], 2, "cannot be used with");
    for name in ["", "N1", "n1/status", "n1,a=b", "..", "-n1", "$(id)"] {
        home.expect("", &["--", name], 2, "a node's name has only");
    }
    home.expect("", &["n1", "--timeout", "soon"], 2, "is not a duration");
    home.expect("", &["n1", "--timeout", "0"], 2, "longer than 0");
}
