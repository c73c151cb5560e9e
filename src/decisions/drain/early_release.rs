//! `volumes.early_release`: takes an unstaged volume out of the node's `volumesInUse` ahead of the kubelet's next
//! report, so that its detach starts at once. A mistake here would detach a disk in use, so every doubt is a no.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ledger::{Ledger, Volume};
use super::roster::Roster;
use crate::decisions::failure::Failure;
use crate::decisions::protocol::Request;
use crate::decisions::record::VolumeState;
use crate::decisions::step::{Pace, Step};
use crate::decisions::world::{Node, Phase, Pod, VolumeId};

/// Volumes that unstage within this time of each other share one list of pods and one patch.
const BATCH: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EarlyRelease {
    #[serde(skip)]
    pace: Pace,
    #[serde(skip)]
    stage: Stage,
    /// At the last turn, nothing stood in the way of a withdrawal.
    #[serde(skip)]
    safe: bool,
    /// A withdrawal was refused, or its answer lost.
    refused: bool,
}

#[derive(Clone, Debug, Default)]
enum Stage {
    #[default]
    Idle,
    /// These were unstaged before the list was asked for, at this version of the node.
    Listing(BTreeSet<VolumeId>, String),
    Listed(BTreeSet<VolumeId>, String),
    Withdrawing(BTreeSet<VolumeId>),
}

/// Proof that volumes are unstaged and unwanted, as the patch that withdraws them. Only this module can make one.
#[derive(Clone, Debug, PartialEq)]
pub struct Unstaged {
    node_version: String,
    still_in_use: Vec<String>,
}

impl Unstaged {
    /// The patch applies to this version of the node only.
    pub fn node_version(&self) -> &str {
        &self.node_version
    }

    pub fn still_in_use(&self) -> &[String] {
        &self.still_in_use
    }
}

/// `InUse` means that a scan found no file and no mount of it after its last user had stopped.
fn is_unstaged(volume: &Volume) -> bool {
    volume.state == VolumeState::InUse && volume.was_staged && volume.withdrawn_at.is_none()
}

impl EarlyRelease {
    /// It is off the disk, and its detach is about to begin with no wait for the kubelet's report.
    pub fn is_hastening(&self, volume: &Volume, roster: &Roster) -> bool {
        match volume.state {
            VolumeState::Wanted => self.safe && volume.was_staged && volume.is_being_left(roster),
            VolumeState::InUse => self.safe && (is_unstaged(volume) || matches!(self.stage, Stage::Withdrawing(_))),
            VolumeState::Attached => volume.withdrawn_at.is_some(),
            _ => false,
        }
    }

    pub fn advance(&mut self, ledger: &mut Ledger, roster: &Roster, node: &Node, step: &mut Step) {
        let unknown_user = roster.members.values().any(|member| member.is_live() && !member.volumes_known);
        let unknown_mount =
            ledger.volumes.iter().any(|(id, it)| matches!(id, VolumeId::Unidentified(_)) && it.state.is_on_disk());
        self.safe = node.cordoned && roster.current && !unknown_user && !unknown_mount && !self.refused;
        let unstaged = ledger.volumes.iter().filter(|(_, volume)| self.safe && is_unstaged(volume));
        let unstaged: BTreeSet<VolumeId> = unstaged.map(|(id, _)| id.clone()).collect();

        match std::mem::take(&mut self.stage) {
            Stage::Listed(before, node_version) if !before.is_disjoint(&unstaged) && node_version == node.version => {
                let withdrawn: BTreeSet<VolumeId> = before.intersection(&unstaged).cloned().collect();
                let stays =
                    |entry: &&String| VolumeId::from_node_entry(entry).is_none_or(|id| !withdrawn.contains(&id));
                let still_in_use = node.volumes_in_use.iter().filter(stays).cloned().collect();
                // Counted as done before it is sent, and saved so: a lost answer or a crash must not repeat it.
                set_withdrawn(ledger, &withdrawn, true, step);
                self.pace.ask(step, Request::Withdraw(Unstaged { node_version, still_in_use }));
                self.stage = Stage::Withdrawing(withdrawn);
            }
            Stage::Idle | Stage::Listed(..) => {
                if !unstaged.is_empty() && self.pace.is_due(step) {
                    self.pace.ask(step, Request::ListPods);
                    self.stage = Stage::Listing(unstaged, node.version.clone());
                }
            }
            waiting => self.stage = waiting,
        }
    }

    /// The roster knows which volumes each of its pods uses. The fresh list shows that it has missed no live pod.
    pub fn pods_listed(&mut self, answer: Result<Vec<Pod>, Failure>, roster: &Roster, step: &Step) {
        let Stage::Listing(unstaged, version) = std::mem::take(&mut self.stage) else { return };
        let accounted_for = |pod: &Pod| {
            pod.phase == Phase::Finished
                || pod.claims.is_empty()
                || roster.members.get(&pod.key).is_some_and(|it| it.is_live())
        };
        match answer {
            Ok(pods) if pods.iter().all(accounted_for) => {
                self.pace.answered(step.now);
                self.stage = Stage::Listed(unstaged, version);
            }
            Ok(_) => self.pace.answered(step.now + BATCH),
            Err(failure) => self.pace.failed(step.now, &failure, Duration::from_secs(1)),
        }
    }

    pub fn withdrawn(&mut self, answer: &Result<Node, Failure>, ledger: &mut Ledger, step: &mut Step) {
        let Stage::Withdrawing(volumes) = std::mem::take(&mut self.stage) else { return };
        self.pace.answered(step.now + BATCH);
        match answer {
            Ok(_) => {
                for volume in volumes.iter().filter_map(|id| ledger.volumes.get(id)) {
                    step.log_volume(&volume.name, "withdrawn from volumesInUse");
                }
            }
            Err(failure) if failure.is_conflict() => set_withdrawn(ledger, &volumes, false, step),
            Err(failure) => {
                step.log(true, format!("volumes are left to the kubelet, since a withdrawal failed: {failure}"));
                set_withdrawn(ledger, &volumes, false, step);
                self.refused = true;
            }
        }
    }
}

fn set_withdrawn(ledger: &mut Ledger, volumes: &BTreeSet<VolumeId>, withdrawn: bool, step: &Step) {
    for (_, volume) in ledger.volumes.iter_mut().filter(|(id, _)| volumes.contains(id)) {
        volume.withdrawn_at = withdrawn.then_some(step.now);
    }
    ledger.grew = true;
}
