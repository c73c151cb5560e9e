//! How a run ends: the outcome is settled, our taint comes off, and only then is there a report.

use super::evidence::Node;
use super::report::{self, Event, Outcome, Report, TaintState};
use super::tally::Tally;
use super::{Action, Fence, PAUSE, Stage, TIME_TO_LIFT, unreadable_mark};
use crate::decisions::time::Moment;

impl Fence {
    /// Settles the outcome, unless it is settled. A sign of life overrules a success that is not yet reported.
    pub(super) fn end(&mut self, outcome: Outcome, reason: String, now: Moment) {
        match self.stage {
            Stage::Lifting { outcome: Outcome::Fenced, .. } if outcome == Outcome::Alive => {}
            Stage::Lifting { .. } | Stage::Closing { .. } => return,
            _ => {}
        }
        let left = self.request.timeout.saturating_sub(now.since(self.began));
        self.stage = Stage::Lifting { outcome, reason, until: now + TIME_TO_LIFT.max(left) };
    }

    pub(super) fn interrupt(&mut self, now: Moment) -> Vec<Action> {
        self.end(Outcome::Interrupted, "a signal ended the run".into(), now);
        // A second signal does not wait for the API.
        let again = std::mem::replace(&mut self.interrupted, true);
        if let Stage::Lifting { until, .. } = &mut self.stage {
            *until = (now + TIME_TO_LIFT).min(*until);
        }
        match self.stage.clone() {
            Stage::Lifting { outcome, reason, .. } | Stage::Closing { outcome, reason, .. } if again => {
                self.finish(outcome, reason, now)
            }
            _ => self.finish_if_unengaged(now),
        }
    }

    pub(super) fn finish_if_unengaged(&mut self, now: Moment) -> Vec<Action> {
        match self.stage.clone() {
            Stage::Lifting { outcome, reason, .. } if !self.engaged => self.finish(outcome, reason, now),
            _ => Vec::new(),
        }
    }

    /// `fresh` says that the Node has just been read.
    pub(super) fn lift(&mut self, fresh: bool, now: Moment) -> Vec<Action> {
        let Stage::Lifting { outcome, reason, until } = self.stage.clone() else { return Vec::new() };
        let patch = self.node().and_then(Node::without_ours);
        if !self.engaged || self.request.dry_run || now >= until {
            self.finish(outcome, reason, now)
        } else if let Some(patch) = patch.filter(|_| fresh) {
            vec![Action::Patch { patch, dry_run: false }]
        } else if !fresh || self.in_doubt.is_some() {
            vec![Action::Look { after: PAUSE }]
        } else if matches!(outcome, Outcome::Undone | Outcome::Fenced) {
            self.finish(outcome, reason, now)
        } else {
            self.stage = Stage::Closing { outcome, reason, since: now };
            Vec::new()
        }
    }

    pub(super) fn finish(&mut self, outcome: Outcome, reason: String, now: Moment) -> Vec<Action> {
        let taint = match self.node() {
            Some(node) if node.has_our_taint() => TaintState::Left,
            _ if self.in_doubt.is_some() || self.tainting && !self.request.dry_run => TaintState::Unknown,
            Some(node) if node.has_foreign_taint() => TaintState::Foreign,
            _ if self.lifted => TaintState::Removed,
            _ => TaintState::None,
        };
        let (outcome, reason) = match (outcome, self.node()) {
            (Outcome::Undone, _) if self.request.dry_run && taint == TaintState::Left => {
                (Outcome::DryRun, "the taint would be removed".into())
            }
            (Outcome::Undone | Outcome::Fenced, _) if taint == TaintState::Left => (
                Outcome::Failed,
                format!("cannot remove the taint: {}", self.trouble.as_deref().unwrap_or("no patch was accepted")),
            ),
            (Outcome::Undone, None) if self.node.is_none() => (Outcome::Interrupted, "a signal ended the run".into()),
            (Outcome::Undone, None) => (Outcome::NotFound, "there is no such Node".into()),
            (Outcome::Undone, Some(node)) if node.has_unreadable_mark() => (Outcome::Failed, unreadable_mark()),
            (Outcome::Undone, _) if self.lifted => (outcome, "it was taken off".into()),
            (Outcome::Undone, _) => (outcome, "there was none to remove".into()),
            _ => (outcome, reason),
        };
        let report = Report {
            version: report::VERSION,
            node: self.request.node.clone(),
            outcome,
            reason,
            by: self.request.by.clone(),
            proof: self.proven.then_some(self.request.proof),
            taint,
            seconds: now.since(self.began).as_secs(),
            tally: if self.followed || self.proven { self.tally.clone() } else { Tally::default() },
        };
        let worth_an_event = !self.request.dry_run && (self.lifted || self.proven && outcome == Outcome::Fenced);
        let event = self.node().filter(|_| worth_an_event).map(|node| Action::Record(Event::ended(&report, node)));
        event.into_iter().chain([Action::Finish(report)]).collect()
    }
}
