//! Waiting on conditions.

use std::thread::sleep;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(400);

/// Generous, since the machine may be loaded: only a failing test waits this long.
fn patience() -> Duration {
    let seconds = std::env::var("LAB_PATIENCE").map_or(150, |n| n.parse().expect("LAB_PATIENCE must be a number"));
    Duration::from_secs(seconds)
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_some(what, || holds().then_some(()));
}

#[track_caller]
pub fn eventually_some<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < patience(), "waited {:?} in vain until {what}", patience());
        sleep(PAUSE);
    }
}

/// For what must not happen: fails if `holds` is false at any look in that time.
#[track_caller]
pub fn throughout(seconds: u64, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while start.elapsed().as_secs() < seconds {
        assert!(holds(), "after {:?} it was no longer true that {what}", start.elapsed());
        sleep(PAUSE);
    }
}
