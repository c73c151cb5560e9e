//! A drain's state, as its record.

use super::Drain;
use super::ledger::Volume;
use super::roster::Member;
use crate::decisions::plan::losses;
use crate::decisions::record::{Outcome, PodRecord, PodState, Record, VolumeRecord, VolumeState, seconds};
use crate::decisions::settings::{PodAction, Settings};
use crate::decisions::text::printable;
use crate::decisions::time::Moment;

impl Drain {
    pub fn id(&self) -> u64 {
        self.terms.began.0.as_micros() as u64
    }

    pub fn record(&self, outcome: Option<Outcome>, settings: &Settings, now: Moment) -> Record {
        let at = |moment: Option<Moment>| moment.map(|moment| seconds(moment.since(self.terms.began)));
        let slots = self.slots(settings);
        let pod = |member: &Member| {
            let to_evict = member.verdict.action == PodAction::Evict && member.state() != PodState::Stays;
            let rehearsed = slots.get(&member.verdict.order).filter(|_| to_evict && self.terms.rehearsal.is_some());
            let grace = member.grace.or(rehearsed.map(|slot| slot.grace(member.pod.grace, self.terms.began)));
            let why = match &member.serves {
                Some((client, for_good)) if member.is_live() && (*for_good || self.terms.rehearsal.is_none()) => {
                    format!("{}; may be serving storage to {client}", member.verdict.why)
                }
                _ => member.verdict.why.clone(),
            };
            PodRecord {
                namespace: member.pod.id.namespace.clone(),
                name: member.pod.id.name.clone(),
                uid: member.pod.id.uid.clone(),
                action: member.verdict.action,
                why,
                order: member.verdict.order,
                state: member.state(),
                grace_seconds: grace.map(seconds),
                asked_at: at(member.asked_at),
                evicted_at: at(member.evicted_at),
                gone_at: at(member.gone_at),
                refusal: member.refusal.clone(),
                disruption_budget: member.disruption_budget.clone(),
                deleted_past_budget: member.deletes > 0,
                loses: if to_evict { losses(&member.pod) } else { Vec::new() },
            }
        };
        let mut pods: Vec<PodRecord> = self.roster.members.values().map(pod).collect();
        pods.sort_by(|a, b| (a.order, &a.namespace, &a.name).cmp(&(b.order, &b.namespace, &b.name)));

        let long_gone =
            |volume: &Volume| volume.hearsay && (volume.state.is_released() || self.terms.rehearsal.is_some());
        let in_this_drain = self.ledger.volumes.iter().filter(|(_, volume)| !long_gone(volume));
        let mut volumes: Vec<VolumeRecord> = in_this_drain
            .map(|(id, volume)| {
                let names = |only_staying: bool| {
                    let users = volume.members(&self.roster).filter(|member| !only_staying || member.stays());
                    users.map(|member| member.pod.id.to_string()).collect()
                };
                let not_awaited = !settings.volumes.wait && volume.state.is_awaited();
                VolumeRecord {
                    name: volume.name.clone(),
                    driver: printable(id.spelt().0),
                    state: if not_awaited { VolumeState::NotAwaited } else { volume.state },
                    used_by: names(false),
                    held_by: names(true),
                    unmounted_at: at(volume.unmounted_at),
                    unstaged_at: at(volume.unstaged_at),
                    withdrawn_at: at(volume.withdrawn_at),
                    detached_at: at(volume.detached_at),
                    error: volume.error.clone(),
                }
            })
            .collect();
        volumes.sort_by(|a, b| a.name.cmp(&b.name));

        let mut notes = self.notes.clone();
        notes.extend(self.claims.unread(&self.roster));
        notes.extend(self.disk_trouble.clone());
        if !self.roster.was_listed() && outcome.is_some_and(|outcome| outcome != Outcome::Skipped) {
            notes.push("the node's pods were never listed".into());
        }
        Record {
            id: self.id(),
            node: self.node_name.clone(),
            trigger: Some(self.terms.trigger),
            outcome,
            budget_seconds: self.terms.budget.map(|budget| seconds(budget.length)),
            took_seconds: seconds(now.since(self.terms.began)),
            marked_at: at(self.marked_at),
            notes,
            pods,
            volumes,
        }
    }
}
