//! Finds the host's own kubelet among the processes.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::files::Files;

/// Parts of a cgroup's path that container runtimes make.
const CONTAINER_CGROUPS: [&str; 7] = ["kubepods", "/docker/", "/docker-", "libpod", "/k8s.io/", "nerdctl-", "/lxc"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Kubelet,
    /// k3s, which has the kubelet inside it.
    K3s,
    /// MicroK8s's, likewise.
    Kubelite,
}

pub struct Process {
    pub program: Program,
    /// With the program's name first.
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub directory: Option<PathBuf>,
    pub executable: Option<PathBuf>,
    pub unit: Option<String>,
    /// When its folder in `/proc` was first looked at: never before it started, and mostly just after.
    pub seen_since: Option<SystemTime>,
}

pub fn find(files: &Files) -> Option<Process> {
    let own_cgroups = files.text("/proc/1/cgroup").unwrap_or_default();
    let is_process = |path: &PathBuf| path.file_name().and_then(|name| name.to_str()?.parse::<u32>().ok()).is_some();
    let found = files.list("/proc").into_iter().filter(is_process).filter_map(|at| read(files, &at, &own_cgroups));
    // A service beats what somebody has started in a shell.
    found.min_by_key(|process| process.unit.is_none())
}

fn read(files: &Files, at: &Path, own_cgroups: &str) -> Option<Process> {
    let status = files.text(at.join("status")).ok()?;
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("").split_whitespace();
    let program = match field("Name:").next()? {
        "kubelet" => Program::Kubelet,
        "k3s" | "k3s-server" | "k3s-agent" => Program::K3s,
        "kubelite" => Program::Kubelite,
        _ => return None,
    };

    // Anybody can give a process that name, and its flags choose the kubeconfig whose exec plugin we run as root.
    let is_roots = field("Uid:").eq(["0"; 4]);
    let cgroups = files.text(at.join("cgroup")).ok()?;
    let in_container = field("NSpid:").count() > 1
        || CONTAINER_CGROUPS.iter().any(|part| cgroups.contains(part) && !own_cgroups.contains(part));
    if !is_roots || in_container {
        return None;
    }

    let strings = |name: &str| -> Vec<String> {
        files.text(at.join(name)).unwrap_or_default().split_terminator('\0').map(String::from).collect()
    };
    let arguments = strings("cmdline");
    // k3s may have replaced its arguments with a single title.
    let mut words = arguments.iter().flat_map(|argument| argument.split_whitespace());
    let serves = match program {
        Program::K3s => words.any(|word| matches!(word, "server" | "agent" | "k3s-server" | "k3s-agent")),
        _ => !arguments.is_empty() && !words.any(|word| word.starts_with("--version") || word == "--help"),
    };
    serves.then(|| Process {
        program,
        environment: (strings("environ").iter().filter_map(|entry| entry.split_once('=')))
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
        arguments,
        seen_since: files.modified(at),
        directory: files.link(at.join("cwd")),
        executable: files.link(at.join("exe")),
        unit: (cgroups.lines().filter(|line| !line.contains("/user.slice/")).flat_map(|line| line.split('/')))
            .find_map(|part| part.strip_suffix(".service"))
            .map(String::from),
    })
}
