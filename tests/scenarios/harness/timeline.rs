//! The storage log: what really happened to volumes, containers and machines, in order.

use std::fmt;
use std::fs;

use super::lab::Share;

/// A stretch of one scenario's lines. An event is `NODE WHAT [SUBJECT]` in short names, such as `a unstaged db`.
#[derive(Clone)]
pub struct Timeline(Vec<(f64, String)>);

impl Timeline {
    pub(super) fn read(share: &Share) -> Self {
        let log = fs::read_to_string(share.folder().join("disks/.log")).unwrap_or_default();
        let prefix = format!("{}-", share.id);
        let lines = log.lines().filter_map(|line| line.split_once(' ')).filter(|(_, event)| event.starts_with(&prefix));
        Self(lines.map(|(time, event)| (time.parse().unwrap_or(f64::NAN), event.replace(&prefix, ""))).collect())
    }

    pub fn events(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(_, event)| event.as_str())
    }

    /// Each event with its time, in seconds since 1970.
    pub fn timed_events(&self) -> impl Iterator<Item = (f64, &str)> {
        self.0.iter().map(|(time, event)| (*time, event.as_str()))
    }

    pub fn has(&self, event: &str) -> bool {
        self.count(event) > 0
    }

    pub fn count(&self, event: &str) -> usize {
        self.events().filter(|seen| *seen == event).count()
    }

    #[track_caller]
    fn first(&self, event: &str) -> usize {
        self.events().position(|seen| seen == event).unwrap_or_else(|| panic!("no `{event}` in:\n{self}"))
    }

    /// When it first happened, in seconds since 1970.
    #[track_caller]
    pub fn time_of(&self, event: &str) -> f64 {
        self.0[self.first(event)].0
    }

    #[track_caller]
    pub fn seconds_between(&self, earlier: &str, later: &str) -> f64 {
        self.time_of(later) - self.time_of(earlier)
    }

    #[track_caller]
    pub fn since_last(&self, event: &str) -> Self {
        let at = self.0.iter().rposition(|(_, seen)| seen == event);
        Self(self.0[at.unwrap_or_else(|| panic!("no `{event}` in:\n{self}"))..].to_vec())
    }

    #[track_caller]
    pub fn until(&self, event: &str) -> Self {
        Self(self.0[..=self.first(event)].to_vec())
    }

    /// Each of these happened, and first happened in this order.
    #[track_caller]
    pub fn assert_order(&self, claim: &str, events: &[impl AsRef<str>]) {
        let events: Vec<&str> = events.iter().map(AsRef::as_ref).collect();
        let places: Option<Vec<_>> = events.iter().map(|event| self.events().position(|seen| seen == *event)).collect();
        assert!(places.is_some_and(|places| places.is_sorted()), "{claim}: expected {events:?} in:\n{self}");
    }

    #[track_caller]
    pub fn assert_never(&self, claim: &str, event: &str) {
        assert!(!self.has(event), "{claim}: did not expect `{event}` in:\n{self}");
    }

    /// The volume was unpublished, unstaged and then detached from node `a`, before `a` was off.
    #[track_caller]
    pub fn assert_released(&self, volume: &str) {
        let steps = ["unpublished", "unstaged", "detaching", "detached"].map(|step| format!("a {step} {volume}"));
        let claim = format!("{volume} is released before the node is off");
        self.assert_order(&claim, &[&steps[..], &["a off".to_owned()]].concat());
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let start = self.0.first().map_or(0.0, |(time, _)| *time);
        self.0.iter().try_for_each(|(time, event)| writeln!(out, "{:8.2}  {event}", time - start))
    }
}
