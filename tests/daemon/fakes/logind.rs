//! logind and systemd as of version 257, on a bus of their own.

use std::io::{BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use zbus::{Connection, OwnedObjectPath, connection, fdo};

use super::{Process, Shared, write};

pub const PATH: &str = "/org/freedesktop/login1";
pub const INTERFACE: &str = "org.freedesktop.login1.Manager";
const SOCKET: &str = "run/dbus/system_bus_socket";

#[derive(Default)]
pub struct Power {
    /// A delay is running, or has run.
    pub preparing: bool,
    /// systemd has a job for `shutdown.target`.
    pub stopping: bool,
    pub locks_taken: usize,
    /// How often it was asked whether it is preparing.
    pub looks: usize,
    limit: Duration,
    /// Who holds each, and our end of it.
    locks: Vec<(String, UnixStream)>,
}

impl Power {
    /// How many are held now.
    pub fn locks(&mut self) -> usize {
        self.locks.retain_mut(|(_, lock)| lock.read(&mut [0]).is_err());
        self.locks.len()
    }
}

struct Logind(Shared<Power>);

#[zbus::interface(name = "org.freedesktop.login1.Manager")]
impl Logind {
    fn inhibit(&self, what: &str, who: &str, _why: &str, mode: &str) -> fdo::Result<zbus::OwnedFd> {
        let mut power = self.0.get();
        if power.preparing || (what, mode) != ("shutdown", "delay") {
            return Err(fdo::Error::Failed(
                "The operation inhibition has been requested for is already running".into(),
            ));
        }
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        power.locks.push((who.into(), ours));
        power.locks_taken += 1;
        Ok(OwnedFd::from(theirs).into())
    }

    fn list_inhibitors(&self) -> Vec<(String, String, String, String, u32, u32)> {
        let mut power = self.0.get();
        power.locks();
        power.locks.iter().map(|(who, _)| ("shutdown".into(), who.clone(), "".into(), "delay".into(), 0, 0)).collect()
    }

    #[zbus(property)]
    fn preparing_for_shutdown(&self) -> bool {
        let mut power = self.0.get();
        power.looks += 1;
        power.preparing
    }

    #[zbus(property)]
    fn scheduled_shutdown(&self) -> (String, u64) {
        (String::new(), u64::MAX)
    }

    #[zbus(property, name = "InhibitDelayMaxUSec")]
    fn inhibit_delay_max(&self) -> u64 {
        self.0.get().limit.as_micros() as u64
    }
}

struct Systemd(Shared<Power>, PathBuf);

type Job = (u32, String, String, String, OwnedObjectPath, OwnedObjectPath);

#[zbus::interface(name = "org.freedesktop.systemd1.Manager")]
impl Systemd {
    /// SIGHUP makes logind read its drop-ins again.
    fn kill_unit(&self, unit: &str, _whom: &str, signal: i32) {
        assert_eq!((unit, signal), ("systemd-logind.service", 1));
        for file in self.1.join("run/systemd/logind.conf.d").read_dir().unwrap() {
            let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
            let limit = text.lines().find_map(|line| line.strip_prefix("InhibitDelayMaxSec=")).unwrap();
            self.0.get().limit = limit.parse::<jiff::SignedDuration>().unwrap().unsigned_abs();
        }
    }

    fn list_jobs(&self) -> Vec<Job> {
        let path = || OwnedObjectPath::try_from("/job").unwrap();
        let job = (1, "shutdown.target".into(), "start".into(), "waiting".into(), path(), path());
        Vec::from_iter(self.0.get().stopping.then_some(job))
    }
}

/// Returns once the bus listens.
pub(super) fn start_bus(root: &Path) -> Process {
    let (socket, config) = (root.join(SOCKET), root.join("run/dbus/bus.conf"));
    let policy = r#"<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy>"#;
    write(&config, &format!("<busconfig><listen>unix:path={}</listen>{policy}</busconfig>", socket.display()));
    let mut command = Command::new("dbus-daemon");
    command.args(["--nofork", "--print-address", "--config-file"]).arg(config).stdout(Stdio::piped());
    let complaints = root.join("run/dbus/log");
    command.stderr(std::fs::File::create(&complaints).unwrap());
    let mut bus = Process(command.spawn().expect("these tests need dbus-daemon: `apt-get install dbus-daemon`"));
    let mut address = String::new();
    BufReader::new(bus.0.stdout.take().unwrap()).read_line(&mut address).unwrap();
    assert!(address.starts_with("unix:"), "dbus-daemon did not start: {:?}", std::fs::read_to_string(complaints));
    bus
}

pub(super) fn peer(root: &Path) -> connection::Builder<'static> {
    connection::Builder::address(format!("unix:path={}", root.join(SOCKET).display()).as_str())
}

pub(super) async fn serve(root: &Path, power: &Shared<Power>) -> Connection {
    power.get().limit = Duration::from_secs(5);
    let logind = peer(root).serve_at(PATH, Logind(power.clone())).name("org.freedesktop.login1");
    let systemd = Systemd(power.clone(), root.into());
    logind.serve_at("/org/freedesktop/systemd1", systemd).name("org.freedesktop.systemd1").build().await.unwrap()
}
