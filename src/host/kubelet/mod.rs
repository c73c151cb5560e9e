//! Finds the kubelet: its credential, its root and its own graceful shutdown.
//!
//! Settings come first, then the flags of the running kubelet, then what each distribution does by default.
//! Every path here is spelled as the host spells it; only [`Files`] knows where the host's `/` is.

mod distributions;
mod files;
mod flags;
mod graceful;
mod k3s;
mod process;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use self::distributions::{Distribution, UNKNOWN};
use self::files::Files;
use self::flags::Flags;
pub use self::graceful::GracefulShutdown;
use crate::decisions::settings::ClusterSettings;

const DEFAULT_ROOT: &str = "/var/lib/kubelet";

#[derive(Clone, PartialEq)]
pub struct Kubelet {
    pub distribution: &'static str,
    pub running: bool,
    /// The running kubelet had started by then.
    pub started_by: Option<SystemTime>,
    /// A file that exists and is a kubeconfig; else why there is none, and where we looked.
    pub kubeconfig: Result<PathBuf, String>,
    /// With symlinks resolved, as the mount table spells it.
    pub root: PathBuf,
    pub hostname_override: Option<String>,
    pub graceful_shutdown: Option<GracefulShutdown>,
    /// The setting that turns the kubelet's graceful shutdown off on this distribution.
    pub graceful_shutdown_cure: &'static str,
    /// The running kubelet's. It may hold secrets.
    pub environment: Vec<(String, String)>,
}

impl std::fmt::Debug for Kubelet {
    /// Leaves the environment out.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Kubelet")
            .field("distribution", &self.distribution)
            .field("running", &self.running)
            .field("kubeconfig", &self.kubeconfig)
            .field("root", &self.root)
            .finish_non_exhaustive()
    }
}

/// How the kubelet was started, or would be.
struct Launch {
    distribution: &'static Distribution,
    flags: Flags,
    environment: Vec<(String, String)>,
}

/// Looks at the machine whose `/` is at `root`. Blocks.
pub fn discover(root: &Path, settings: &ClusterSettings) -> Kubelet {
    let files = Files::new(root);
    let process = process::find(&files);
    let started_by = process.as_ref().and_then(|process| process.seen_since);
    let running = process.map(|process| distributions::of_process(&files, process));
    let is_running = running.is_some();
    let launch = running.map_or_else(|| distributions::installed(&files), Ok);
    let (Launch { distribution, flags, environment }, looked) = match launch {
        Ok(launch) => (launch, Vec::new()),
        Err(looked) => (Launch { distribution: &UNKNOWN, flags: Flags::default(), environment: Vec::new() }, looked),
    };

    // A named file that is wrong is an error. Another one that lies about may belong to another cluster.
    let kubeconfig = match (&settings.kubeconfig, flags.path("kubeconfig")) {
        (Some(path), _) => files.kubeconfig(path).map_err(|why| format!("{why}; it is set by cluster.kubeconfig")),
        (None, Some(path)) => files.kubeconfig(&path).map_err(|why| format!("{why}; it is the kubelet's --kubeconfig")),
        (None, None) if is_running => Err("the kubelet runs without --kubeconfig; set cluster.kubeconfig".into()),
        (None, None) => Err(format!(
            "no kubelet is running, and no kubeconfig was found ({}); set cluster.kubeconfig",
            looked.join("; ")
        )),
    };
    let kubelet_root = settings.kubelet_root.clone().or_else(|| flags.path("root-dir"));

    Kubelet {
        distribution: distribution.name,
        running: is_running,
        started_by,
        kubeconfig,
        root: files.resolve(kubelet_root.as_deref().unwrap_or(Path::new(DEFAULT_ROOT))),
        // The kubelet trims the name and folds its case.
        hostname_override: flags.last("hostname-override").map(|name| name.trim().to_lowercase()),
        graceful_shutdown: graceful::read(&files, &flags),
        graceful_shutdown_cure: distribution.cure,
        environment,
    }
}
