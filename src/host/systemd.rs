//! systemd itself: whether it is stopping the system, and what a unit tells it.

use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::path::Path;

use sd_notify::NotifyState;
use zbus::proxy::CacheProperties;
use zbus::{Connection, OwnedObjectPath};

use super::logind::{Bus, open};

const LOCK: &str = "lock";

#[zbus::proxy(
    interface = "org.freedesktop.systemd1.Manager",
    default_service = "org.freedesktop.systemd1",
    default_path = "/org/freedesktop/systemd1"
)]
trait Manager {
    fn kill_unit(&self, unit: &str, whom: &str, signal: i32) -> zbus::Result<()>;
    /// Each job's number, unit, type, state, path and unit's path.
    #[allow(clippy::type_complexity)]
    fn list_jobs(&self) -> zbus::Result<Vec<(u32, String, String, String, OwnedObjectPath, OwnedObjectPath)>>;
}

async fn manager(connection: &Connection) -> zbus::Result<ManagerProxy<'static>> {
    ManagerProxy::builder(connection).cache_properties(CacheProperties::No).build().await
}

/// Every way down starts `shutdown.target`. `SystemState` would not do: older versions say "starting" for as long as
/// one job of the boot is pending. With D-Bus down, systemd is asked on its own socket.
pub async fn is_stopping(root: &Path, bus: Option<&Bus>) -> Option<bool> {
    let ask = async |connection: &Connection| {
        let jobs = manager(connection).await.ok()?.list_jobs().await.ok()?;
        Some(jobs.iter().any(|(_, unit, kind, ..)| unit == "shutdown.target" && kind == "start"))
    };
    if let Some(bus) = bus
        && let Some(stopping) = ask(&bus.connection).await
    {
        return Some(stopping);
    }
    ask(&open(&root.join("run/systemd/private"), |builder| builder.p2p()).await.ok()?).await
}

/// Older logind units have no reload verb.
pub async fn reload_logind(bus: &Bus) -> zbus::Result<()> {
    let hangup = rustix::process::Signal::HUP.as_raw();
    manager(&bus.connection).await?.kill_unit("systemd-logind.service", "main", hangup).await
}

/// Does nothing when run by hand.
pub fn notify(state: &[NotifyState]) {
    let _ = sd_notify::notify(state);
}

/// Gives systemd a copy of the lock, which outlives this process. Storing the same lock again changes nothing.
pub fn store_lock(lock: &OwnedFd) -> std::io::Result<()> {
    // The lock is a pipe to logind. If systemd polled it, it would drop it when logind restarts.
    let state = [NotifyState::FdStore, NotifyState::FdName(LOCK), NotifyState::Custom("FDPOLL=0")];
    sd_notify::notify_with_fds(&state, &[lock.as_fd()])
}

pub fn drop_stored_lock() {
    notify(&[NotifyState::FdStoreRemove, NotifyState::FdName(LOCK)]);
}

/// The lock that a predecessor stored. To be called once.
#[allow(unsafe_code)]
pub fn inherit_lock() -> Option<OwnedFd> {
    let passed = sd_notify::listen_fds_with_names().ok()?.filter(|(_, name)| name == LOCK);
    // SAFETY: systemd opened these for this very process, as LISTEN_PID shows, and nothing else takes them over.
    passed.map(|(fd, _)| unsafe { OwnedFd::from_raw_fd(fd) }).last()
}
