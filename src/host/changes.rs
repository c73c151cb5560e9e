//! Waits for folders, or the mount table, to change. What cannot be watched just never reports.

use std::fs::File;
use std::future::pending;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

#[allow(unsafe_code)]
fn register(fd: OwnedFd) -> Option<AsyncFd<OwnedFd>> {
    // SAFETY: the `AsyncFd` owns the descriptor, and nothing here replaces or closes it.
    unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }.ok()
}

pub struct Folders(Option<AsyncFd<OwnedFd>>);

impl Folders {
    pub fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self(inotify.and_then(register))
    }

    /// Watches nothing, and takes up no kernel resources.
    pub fn none() -> Self {
        Self(None)
    }

    pub fn is_none(&self) -> bool {
        self.0.is_none()
    }

    /// For entries that come or go. Watching a folder twice is harmless.
    pub fn watch(&self, folder: &Path) {
        if let Some(fd) = &self.0 {
            let _ = inotify::add_watch(fd, folder, WatchFlags::DELETE | WatchFlags::MOVED_TO | WatchFlags::ONLYDIR);
        }
    }

    pub async fn changed(&self) {
        let Some(fd) = &self.0 else { return pending().await };
        let Ok(mut ready) = fd.readable().await else { return pending().await };
        ready.clear_ready();
        while rustix::io::read(fd, &mut [0; 4096]).is_ok_and(|read| read > 0) {}
    }
}

pub struct MountTable(Option<AsyncFd<OwnedFd>>);

impl MountTable {
    pub fn new(root: &Path) -> Self {
        let table = File::open(root.join(super::mounts::TABLE)).ok();
        Self(table.and_then(|file| register(file.into())))
    }

    /// The table is always readable, and tokio's polling is edge-triggered: each change is one edge.
    pub async fn changed(&self) {
        let Some(file) = &self.0 else { return pending().await };
        match file.readable().await {
            Ok(mut ready) => ready.clear_ready(),
            Err(_) => pending().await,
        }
    }
}
