//! Finds the volumes of pods that the disk does not account for, such as one that is still waiting for an attach.
//! It must happen before the eviction: a node may read a claim only while one of its pods refers to it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::ledger::Ledger;
use super::roster::{Member, Roster};
use crate::decisions::failure::Failure;
use crate::decisions::protocol::{Claim, Request};
use crate::decisions::step::{Pace, Step};
use crate::decisions::world::{PodKey, VolumeId};

#[derive(Clone, Debug, Default)]
pub struct Claims(BTreeMap<Claim, Lookup>);

#[derive(Clone, Debug, Default)]
struct Lookup {
    pace: Pace,
    answer: Option<Result<Option<(VolumeId, String)>, Failure>>,
}

fn claims(member: &Member) -> impl Iterator<Item = Claim> {
    member.pod.claims.iter().map(|name| Claim { namespace: member.pod.id.namespace.clone(), name: name.clone() })
}

impl Claims {
    pub fn answered(&mut self, claim: Claim, answer: Result<Option<(VolumeId, String)>, Failure>, step: &Step) {
        let lookup = self.0.entry(claim).or_default();
        match &answer {
            Ok(_) => lookup.pace.answered(step.now),
            Err(failure) => lookup.pace.failed(step.now, failure, Duration::from_secs(1)),
        }
        lookup.answer = Some(answer);
    }

    pub fn resolve(&mut self, roster: &mut Roster, ledger: &mut Ledger, step: &mut Step) {
        if roster.members.values().all(|member| member.volumes_known) {
            return;
        }
        let mut mounted: BTreeMap<PodKey, usize> = BTreeMap::new();
        let persistent = ledger.volumes.iter().filter(|(id, _)| match id {
            VolumeId::Csi { .. } => true,
            // iscsi and fc are counted twice, by their pod mount and by their device.
            VolumeId::InTree { plugin, .. } => plugin == "nfs" || plugin == "local-volume",
            _ => false,
        });
        for user in persistent.flat_map(|(_, volume)| &volume.users) {
            *mounted.entry(user.clone()).or_default() += 1;
        }

        for (key, member) in roster.members.iter_mut().filter(|(_, member)| !member.volumes_known) {
            member.volumes_known = true;
            if mounted.get(key).is_some_and(|count| *count >= member.pod.persistent_volumes()) {
                continue;
            }
            let mut known = true;
            for claim in claims(member) {
                let lookup = self.0.entry(claim.clone()).or_default();
                match &lookup.answer {
                    Some(Ok(Some((id, name)))) => ledger.add_user(id, Some(name), key),
                    Some(Ok(None)) => {}
                    // It had stopped before we came: its volumes are on the disk or in the node's lists, or gone.
                    _ if !member.is_live() && member.asked_at.is_none() => {}
                    _ => {
                        known = false;
                        if member.is_live() && lookup.pace.is_due(step) {
                            lookup.pace.ask(step, Request::ReadClaim(claim));
                        }
                    }
                }
            }
            member.volumes_known = known;
        }
    }

    /// Whether the pod's claims have each had one answer. A claim that cannot be read holds no pod back.
    pub fn were_tried(&self, member: &Member) -> bool {
        let answered = |claim| self.0.get(&claim).is_some_and(|it| it.answer.is_some());
        member.volumes_known || !member.is_live() || claims(member).all(answered)
    }

    /// A note for each claim whose volume may have been missed.
    pub fn unread(&self, roster: &Roster) -> Vec<String> {
        let evicted = roster.members.values().filter(|member| !member.volumes_known && member.asked_at.is_some());
        let note = |claim: Claim| {
            let why = match self.0.get(&claim).and_then(|lookup| lookup.answer.as_ref()) {
                Some(answer) => format!(": {}", answer.as_ref().err()?),
                None => String::new(),
            };
            let Claim { namespace, name } = claim;
            Some(format!("claim {namespace}/{name} could not be read, so its volume may not be awaited{why}"))
        };
        evicted.flat_map(claims).filter_map(note).collect()
    }
}
