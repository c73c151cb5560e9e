//! Which pods are asked to go now, and how.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Drain;
use super::ledger::Volume;
use super::roster::Member;
use super::schedule::{Slot, share};
use crate::decisions::plan::may_serve_storage;
use crate::decisions::protocol::{Removal, Request};
use crate::decisions::record::{PodState, VolumeState};
use crate::decisions::settings::{Blocked, PodAction, Settings};
use crate::decisions::step::Step;
use crate::decisions::time::Moment;
use crate::decisions::world::{Disk, Phase, VolumeId};

/// How long the kubelet gets to delete a stopped pod's object by itself. A busy one takes seconds.
const LINGER: Duration = Duration::from_millis(100);
/// An eviction that is unanswered for this long, as behind a hanging webhook, can be given up on like a refused one.
const UNANSWERED: Duration = Duration::from_secs(5);

/// What one wave still has open.
#[derive(Default)]
struct Open {
    anything: bool,
    /// A pod with a persistent volume has yet to be asked, the kubelet is tearing one down, or an early release has
    /// yet to start its detach.
    volume_work: bool,
}

impl Drain {
    pub(super) fn slots(&self, settings: &Settings) -> BTreeMap<i32, Slot> {
        let mut graces = BTreeMap::new();
        for member in self.roster.members.values().filter(|member| member.verdict.action != PodAction::Skip) {
            let longest: &mut Duration = graces.entry(member.verdict.order).or_default();
            *longest = member.pod.grace.max(*longest);
        }
        // A volume whose pods went before the drain began still goes ahead of the CSI controller.
        let goes = |volume: &&Volume| settings.volumes.wait && !volume.hearsay && volume.state != VolumeState::Held;
        for volume in self.ledger.volumes.values().filter(goes) {
            graces.entry(volume.order(&self.roster)).or_default();
        }
        share(self.terms.budget, settings, &graces)
    }

    /// Keeps each possible storage server for as long as a pod of lower order has a persistent volume mounted.
    /// Returns whether that has changed who stays.
    pub(super) fn shelter_servers(&mut self, disk_is_known: bool) -> bool {
        let is_server = |member: &Member| may_serve_storage(&member.pod, member.verdict.order);
        if !self.roster.members.values().any(|member| is_server(member) || member.serves.is_some()) {
            return false;
        }
        // Each client's order, name, and whether it stays.
        let mut clients: Vec<(i32, String, bool)> = Vec::new();
        let client = |member: &Member| {
            let counts = !member.pod.owner.is_tied_to_node();
            counts.then(|| (member.verdict.order, member.pod.id.to_string(), member.stays()))
        };
        for (_, volume) in self.ledger.volumes.iter().filter(|(id, _)| !matches!(id, VolumeId::Inline { .. })) {
            let nameless = (volume.order(&self.roster), format!("volume {}", volume.name), false);
            for key in &volume.mounted_by {
                clients.extend(self.roster.members.get(key).map_or(Some(nameless.clone()), client));
            }
            clients.extend(matches!(volume.state, VolumeState::Staged | VolumeState::Wanted).then_some(nameless));
        }
        // With no disk to go by, even a pod that is gone may have left a mount.
        clients.extend((!disk_is_known).then(|| (i32::MIN, "mounts that cannot be seen".into(), false)));
        // A pod on its way in or out may mount at any moment.
        let may_mount = |member: &&Member| member.is_live() && member.pod.persistent_volumes() > 0 && !member.stays();
        clients.extend(self.roster.members.values().filter(may_mount).filter_map(client));
        let lowest = clients.iter().min();
        let lowest_staying = clients.iter().filter(|(.., stays)| *stays).min();

        let mut changed = false;
        for member in self.roster.members.values_mut() {
            let below = |client: &&(i32, String, bool)| is_server(member) && client.0 < member.verdict.order;
            let serves = lowest_staying.filter(below).or(lowest.filter(below));
            let stayed = member.stays();
            member.serves = serves.map(|(_, name, stays)| (name.clone(), *stays));
            changed |= stayed != member.stays();
        }
        changed
    }

    fn open_work(&self, settings: &Settings) -> BTreeMap<i32, Open> {
        let mut waves: BTreeMap<i32, Open> = BTreeMap::new();
        for member in self.roster.members.values().filter(|member| member.state().is_awaited()) {
            let open = waves.entry(member.verdict.order).or_default();
            open.anything = true;
            let unasked = member.state() == PodState::Queued && member.serves.is_none();
            open.volume_work |= unasked && member.pod.persistent_volumes() > 0;
        }
        for (id, volume) in self.ledger.volumes.iter().filter(|(_, volume)| volume.state.is_awaited()) {
            let open = waves.entry(volume.order(&self.roster)).or_default();
            open.anything |= settings.volumes.wait;
            open.volume_work |= !matches!(id, VolumeId::Inline { .. }) && volume.is_unstaging(&self.roster);
            open.volume_work |= self.early_release.is_hastening(volume, &self.roster);
        }
        waves
    }

    /// With `hurry`, something else is killing the pods, and none waits behind another of its wave.
    pub(super) fn evict(&mut self, settings: &Settings, hurry: bool, step: &mut Step) {
        let open = self.open_work(settings);
        // For each wave that has started: its time, its start, and whether its pods without volumes may follow.
        let mut running: BTreeMap<i32, (Slot, Moment, bool)> = BTreeMap::new();
        for (order, slot) in self.slots(settings) {
            let earlier_are_done = open.range(..order).all(|(_, open)| !open.anything);
            if !self.waves.contains_key(&order) && (earlier_are_done || step.reached(slot.latest_start)) {
                self.waves.insert(order, step.now);
                (self.moved, self.unsaved) = (step.now, true);
            }
            if let Some(&started) = self.waves.get(&order) {
                let crowded = open.get(&order).is_some_and(|open| open.volume_work);
                running
                    .insert(order, (slot, started, hurry || !crowded || step.reached(slot.head_start_ends(started))));
            }
        }

        // Only a shutdown, which would kill the pod anyway, gives up on an eviction; and only if it could be asked for.
        let may_give_up = self.terms.budget.is_some() && self.contact.is_recent(step.now);
        let stalled = self.moved + settings.pods.give_up_after;
        for (key, member) in self.roster.members.iter_mut().filter(|(_, member)| member.is_to_evict()) {
            let Some(&(slot, started, all_may_go)) = running.get(&member.verdict.order) else { continue };
            let its_turn = all_may_go || member.asked_at.is_some() || member.pod.persistent_volumes() > 0;
            if !its_turn || member.serves.is_some() || !self.claims.were_tried(member) {
                continue;
            }
            // A request in flight may yet be accepted.
            let in_vain = member.pace.asked().map_or(member.answers > 0, |asked| step.reached(asked + UNANSWERED));
            if may_give_up && in_vain {
                give_up(member, stalled.min(slot.half_time(started)), slot, settings, step);
            }
            if member.left_behind || !member.pace.is_due(step) {
                continue;
            }
            let grace = slot.grace(member.pod.grace, step.now);
            let how = if member.given_up_at.is_some() { Removal::Delete(grace) } else { Removal::Evict(grace) };
            // Recorded, and saved, before it is sent: a crash must not hide it from the report.
            if member.given_up_at.is_some() {
                self.unsaved |= member.deletes == 0;
                member.deletes += 1;
            }
            member.asked_at.get_or_insert(step.now);
            member.pace.ask(step, Request::Remove { key: key.clone(), pod: member.pod.id.clone(), how });
        }
    }

    /// Deletes the objects that stopped pods leave behind: once the node is off nobody will, and a StatefulSet would
    /// wait for good. Returns a moment after which a new scan would help.
    pub(super) fn finish_deletions(&mut self, disk: &Disk, scanned: Moment, step: &mut Step) -> Option<Moment> {
        let mut scan_after = None;
        let lingers = |member: &Member| member.state() == PodState::Terminating && member.pod.phase == Phase::Finished;
        for (key, member) in self.roster.members.iter_mut().filter(|(_, member)| lingers(member)) {
            let Some(stopped_at) = member.stopped_at.filter(|at| step.reached(*at + LINGER)) else { continue };
            // A scan of the same instant may have come first.
            if scanned <= stopped_at {
                scan_after = scan_after.max(Some(stopped_at + Duration::from_nanos(1)));
            } else if member.pace.is_due(step)
                && let Some(stopped) = member.stopped(disk)
            {
                let how = Removal::Finish(stopped);
                member.pace.ask(step, Request::Remove { key: key.clone(), pod: member.pod.id.clone(), how });
            }
        }
        scan_after
    }
}

/// Moves a pod that will not go on to its next resort, once `due` has come.
fn give_up(member: &mut Member, due: Moment, slot: Slot, settings: &Settings, step: &mut Step) {
    match member.given_up_at {
        None if !step.reached(due) => {}
        None if settings.pods.blocked == Blocked::Delete => {
            (member.given_up_at, member.answers, member.pace) = (Some(step.now), 0, Default::default());
        }
        Some(since) if !step.reached(slot.end.min(since + settings.pods.give_up_after)) => {}
        _ => {
            member.left_behind = true;
            step.log_pod(true, &member.pod.id, "given up on; it stays");
        }
    }
}
