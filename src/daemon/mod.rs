//! The loop: it feeds the core with observations and carries out its actions. Nothing in it waits for anything but
//! the next observation; whatever can block runs beside it.

pub mod control;
pub mod disk;
mod heartbeat;
mod herald;
pub mod link;
mod lock;
mod metrics;
mod power;
mod ration;
mod scribe;
pub mod settings;
pub mod standalone;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::control::RunFolder;
use self::disk::DiskWatch;
use self::heartbeat::Heartbeat;
use self::herald::Herald;
use self::link::Link;
use self::lock::{Backstop, Lock};
use self::metrics::Metrics;
use self::power::PowerWatch;
use self::ration::{Ration, metered};
use self::scribe::Scribe;
use crate::decisions::lifecycle::Lifecycle;
use crate::decisions::protocol::{self, Action, Observation};
use crate::decisions::time::Moment;
use crate::host::changes::Alarm;
use crate::host::{machine, systemd};
use crate::report::journal;

/// The longest that a read of this machine's own files may take.
const DISK_PATIENCE: Duration = Duration::from_secs(5);
/// The longest that the last conditions and Event may delay the exit.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// Each turn of the core looks at every pod and volume. While it rests, observations gather; its timers still fire.
const TURNS: ration::Terms =
    ration::Terms { parts: 50, burst: Duration::from_millis(20), longest_rest: Duration::from_millis(100) };

/// Where observations go.
#[derive(Clone)]
pub struct Observer(mpsc::UnboundedSender<Observation>);

impl Observer {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Observation>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    fn tell(&self, observation: Observation) {
        let _ = self.0.send(observation);
    }
}

/// A thread that hangs is left behind.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::time::timeout(DISK_PATIENCE, tokio::task::spawn_blocking(work))
        .await
        .context("the disk does not answer")??
}

struct Daemon {
    root: PathBuf,
    boot_id: String,
    core: Lifecycle,
    run: RunFolder,
    lock: Lock,
    backstop: Option<Backstop>,
    power: PowerWatch,
    disk: DiskWatch,
    link: Link,
    scribe: Scribe,
    herald: Herald,
    draining: bool,
    wake: Moment,
    exit_by: Option<Moment>,
}

pub async fn run(root: &Path) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let (run, lock) = (RunFolder::new(root), Lock::inherit());
    let _only_daemon = run.claim()?;
    let mut orders = run.listen()?;
    let (observer, mut observations) = Observer::new();
    let loaded = settings::load(root).await;
    let mut daemon = Daemon::start(root, run, lock, observer)?;
    let mut first_files = Some(loaded.files.clone());
    let mut seen = vec![daemon.adopt(loaded)];

    let mut heartbeat = Heartbeat::new(sd_notify::watchdog_enabled());
    let (mut terminated, mut system_stops) = (false, false);
    let mut reloads = JoinSet::new();
    let (mut turns, alarm) = (Ration::new(TURNS), Alarm::new()?);
    loop {
        seen.extend(std::iter::from_fn(|| observations.try_recv().ok()));
        system_stops |= seen.iter().any(|seen| matches!(seen, Observation::Terminated { stopping: true }));
        let now = machine::now();
        let (actions, cost) = metered(|| daemon.core.handle(seen.drain(..), now));
        let rest = turns.spend(cost, now);
        daemon.carry_out(actions);
        if daemon.exit_by.is_some_and(|by| daemon.link.requests.is_empty() || now >= by) {
            break;
        }
        // systemd drops a reload that is asked for while the unit is starting.
        if let Some(first) = first_files.take_if(|_| daemon.herald.has_said_ready()) {
            let root = root.to_owned();
            reloads.spawn(async move { Some(settings::load(&root).await).filter(|loaded| loaded.files != first) });
        }
        let budget_end = daemon.backstop.as_ref().filter(|_| daemon.draining).map(|backstop| backstop.moment);
        if let Some(beat) = heartbeat.beat(budget_end, now) {
            systemd::notify(&beat);
        }

        let wake = daemon.wake.min(heartbeat.due).min(daemon.herald.due).min(daemon.exit_by.unwrap_or(Moment::NEVER));
        let news = async {
            if !rest.is_zero() {
                machine::sleep_until(now + rest).await;
            }
            observations.recv().await
        };
        tokio::select! {
            Some(news) = news => seen.push(news),
            () = alarm.ring(wake) => {}
            _ = async { tokio::select! { it = terminate.recv() => it, it = interrupt.recv() => it } }, if !terminated => {
                terminated = true;
                heartbeat.unit_is_stopping();
                daemon.power.terminated();
            }
            _ = hangup.recv(), if reloads.is_empty() => {
                let root = root.to_owned();
                reloads.spawn(async move { Some(settings::load(&root).await) });
            }
            Some(loaded) = reloads.join_next() => seen.extend(loaded.ok().flatten().map(|it| daemon.adopt(it))),
            Some((order, replier)) = orders.recv() => {
                journal::say(false, format!("order from root: {order:?}"));
                let (taken, actions) = daemon.core.obey(order, machine::now());
                daemon.carry_out(actions);
                let _ = replier.send(taken.map(|()| daemon.core.status(machine::now())));
            }
            Some(_) = daemon.link.requests.join_next(), if daemon.exit_by.is_some() => {}
        }
        while daemon.link.requests.try_join_next().is_some() {}
    }
    daemon.run.withdraw();
    if system_stops {
        daemon.run.forget()
    } else {
        daemon.save()
    }
    Ok(())
}

impl Daemon {
    fn start(root: &Path, run: RunFolder, lock: Lock, observer: Observer) -> anyhow::Result<Self> {
        let (boot_id, now, metrics) = (machine::boot_id(root)?, machine::now(), Metrics::start(root));
        let memory = run.recall(&boot_id).inspect_err(|error| journal::say(true, format!("{error:#}"))).ok().flatten();
        let afresh = memory.is_none();
        let core = Lifecycle::new(boot_id.clone(), memory.unwrap_or_default(), now);
        Ok(Self {
            power: PowerWatch::start(root, lock.clone(), observer.clone()),
            disk: DiskWatch::start(root, observer.clone()),
            link: Link::new(root, &core.settings().cluster, observer.clone()),
            scribe: Scribe::start(root, &boot_id, afresh, observer, metrics.clone()),
            herald: Herald::new(root, metrics, now),
            root: root.into(),
            boot_id,
            core,
            run,
            lock,
            backstop: None,
            draining: false,
            wake: now,
            exit_by: None,
        })
    }

    fn adopt(&mut self, loaded: settings::Loaded) -> Observation {
        let error = loaded.files.map(|sources| self.scribe.keep_settings(sources)).err();
        if let Some(settings) = &loaded.good {
            self.link.configure(&settings.cluster);
        }
        self.herald.settings_valid = error.is_none();
        match &error {
            Some(error) => journal::say(true, format!("wrong settings: {error}")),
            None => journal::say(false, "settings read"),
        }
        Observation::Settings { good: loaded.good.map(Box::new), error }
    }

    fn save(&self) {
        journal::warn_if_failed(self.run.save(&self.boot_id, self.core.memory()));
    }

    fn carry_out(&mut self, actions: Vec<Action>) {
        for action in actions {
            match action {
                Action::Save => self.save(),
                Action::Hold(hold) => self.power.hold(hold),
                Action::LetGoBy(moment) => self.backstop = moment.map(|moment| self.lock.let_go_by(moment)),
                Action::ReadPower => self.power.read(),
                Action::FindKubelet => self.disk.find_kubelet(&self.core.settings().cluster),
                Action::Scan => self.disk.scan(),
                Action::Link(link) => {
                    self.draining = matches!(link, protocol::Link::Watching(_));
                    self.disk.set_draining(self.draining);
                    self.link.set(link);
                }
                Action::Ask(request) => self.link.ask(request),
                Action::WriteReport(record) => self.scribe.report(record),
                Action::Wall(message) => {
                    let root = self.root.clone();
                    tokio::spawn(async move {
                        let sent = machine::wall(&root, &message).await;
                        journal::warn_if_failed(sent.context("cannot send the wall message"));
                    });
                }
                Action::Log(line) => journal::log(line),
                Action::WakeAt(moment) => self.wake = moment,
                Action::Exit => self.exit_by = self.exit_by.or(Some(machine::now() + LAST_WORDS)),
            }
        }
        // Progress is saved as often as it is shown, so that a successor's report has the times too.
        let now = machine::now();
        let (saved, cost) = metered(|| self.herald.publish(&self.core, self.draining, now).then(|| self.save()));
        if saved.is_some() {
            self.herald.progress_cost(cost, now);
        }
    }
}
