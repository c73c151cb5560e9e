//! What a fence says of itself: to its caller, and in Events on the node.

use serde::Serialize;

use super::Request;
use super::evidence::{Node, Proof};
use super::tally::Tally;

pub const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// Every pod due to go is gone, and so is every attachment that no staying pod uses.
    Fenced,
    Undone,
    DryRun,
    NoProof,
    Alive,
    NotFound,
    TimedOut,
    Interrupted,
    Failed,
}

impl Outcome {
    pub fn headline(self, node: &str) -> String {
        match self {
            Self::Fenced => format!("{node} is fenced"),
            Self::Undone => format!("{node} has no taint of drainhold's"),
            Self::DryRun => format!("{node} is unchanged (dry run)"),
            Self::NoProof => format!("{node} is not proven to be off"),
            Self::Alive => format!("{node} is alive"),
            Self::NotFound => format!("{node} was not found"),
            Self::TimedOut => format!("The fence of {node} timed out"),
            Self::Interrupted => format!("The fence of {node} was interrupted"),
            Self::Failed => format!("The fence of {node} failed"),
        }
    }
}

/// The out-of-service taint, as the run leaves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaintState {
    None,
    Removed,
    /// Ours is still on.
    Left,
    /// Somebody else's is on.
    Foreign,
    /// We sent ours and never learned what became of it.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    pub version: u32,
    pub node: String,
    pub outcome: Outcome,
    pub reason: String,
    pub by: String,
    /// `None` unless the node met every condition for the taint.
    pub proof: Option<Proof>,
    pub taint: TaintState,
    pub seconds: u64,
    #[serde(flatten)]
    pub tally: Tally,
}

impl Report {
    pub fn succeeded(&self) -> bool {
        match self.outcome {
            Outcome::Fenced => self.taint != TaintState::Unknown,
            Outcome::DryRun => true,
            // The point of an undo is a node that can serve again.
            Outcome::Undone => self.taint != TaintState::Foreign,
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub node_uid: String,
    pub reason: &'static str,
    pub message: String,
    pub warning: bool,
}

impl Event {
    pub(super) fn began(request: &Request, node: &Node) -> Self {
        let message = format!("{} is fencing the node. Proof that it is off: {}", request.by, request.proof.describe());
        Self { node_uid: node.uid.clone(), reason: "Fencing", message, warning: true }
    }

    pub(super) fn ended(report: &Report, node: &Node) -> Self {
        let Report { by, reason, tally, .. } = report;
        let counts =
            format!("{} freed, {} staying, {} not freed", tally.freed.len(), tally.stays.len(), tally.awaited.len());
        let (reason, message) = match (report.outcome, report.proof) {
            (Outcome::Fenced, Some(proof)) => {
                ("Fenced", format!("{by} fenced the node ({counts}). Proof that it is off: {}", proof.describe()))
            }
            (Outcome::Undone, _) => ("FenceUndone", format!("{by} removed the out-of-service taint")),
            _ => ("FenceAbandoned", format!("{by} removed the out-of-service taint: {reason} ({counts})")),
        };
        Self { node_uid: node.uid.clone(), reason, message, warning: reason == "FenceAbandoned" }
    }
}
