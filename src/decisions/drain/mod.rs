//! One drain, from its first list of pods to its outcome.
//!
//! It is level-triggered: `hear` only files news away, and `advance` works out afresh what is due. So the order of
//! news does not matter, and a successor needs nothing but the saved state.

mod account;
mod claims;
mod contact;
mod detaches;
mod early_release;
mod ledger;
mod roster;
mod schedule;
mod waves;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::claims::Claims;
use self::contact::Contact;
use self::detaches::Detaches;
use self::early_release::EarlyRelease;
pub use self::early_release::Unstaged;
use self::ledger::{Evidence, Ledger};
pub use self::roster::Stopped;
use self::roster::{Effect, Roster};
pub use self::schedule::Budget;
use super::protocol::{Action, News, Removal, Request};
use super::record::{Outcome, PodState, Trigger, VolumeState};
use super::settings::Settings;
use super::step::Step;
use super::text::span;
use super::time::Moment;
use super::world::{Disk, Node, Phase, Scan, VolumeId};

/// Once the kubelet's own shutdown has killed the CSI plugin, nothing more unmounts. This much quiet shows it.
const QUIET_AFTER_KUBELET: Duration = Duration::from_secs(12);
/// How long evictions wait for a first scan, and how soon one that failed is tried again.
const SCAN_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub trigger: Trigger,
    pub began: Moment,
    /// A drain by hand has none.
    pub budget: Option<Budget>,
    pub deadline: Moment,
    pub rehearsal: Option<Rehearsal>,
}

/// A drain that changes nothing, and ends as soon as it has its plan.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rehearsal {
    Quick,
    /// It also tries each eviction as a dry run.
    Thorough,
}

/// How the kubelet's own graceful shutdown stands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Race {
    None,
    Running,
    Over,
}

/// What a drain needs to know beside its own news.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub settings: &'a Settings,
    pub scan: Option<&'a Scan>,
    /// As last seen in this drain.
    pub node: Option<&'a Node>,
    pub node_is_deleted: bool,
    /// The marks are set, as far as they can be.
    pub marked: bool,
    pub race: Race,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drain {
    pub terms: Terms,
    pub node_name: Option<String>,
    roster: Roster,
    ledger: Ledger,
    marked_at: Option<Moment>,
    /// When each wave started, by order.
    waves: BTreeMap<i32, Moment>,
    /// When anything last made progress.
    moved: Moment,
    notes: Vec<String>,
    was_cordoned: bool,
    /// The kubelet's root has shown the folder of a pod that the API knows.
    root_is_right: bool,
    /// The API has shown a running pod, so that a right root cannot be empty.
    pods_have_run: bool,
    early_release: EarlyRelease,
    #[serde(skip)]
    disk_trouble: Option<String>,
    #[serde(skip)]
    scan_asked: Option<Moment>,
    #[serde(skip)]
    unsaved: bool,
    #[serde(skip)]
    contact: Contact,
    #[serde(skip)]
    claims: Claims,
    #[serde(skip)]
    detaches: Detaches,
}

impl Drain {
    /// `lately` are the volumes that were on this node a short while ago, and may still be detaching.
    pub fn new<'a>(terms: Terms, lately: impl Iterator<Item = (&'a VolumeId, Option<&'a str>)>) -> Self {
        let mut ledger = Ledger::default();
        for (id, name) in lately {
            ledger.track(id, name, true);
        }
        Self {
            terms,
            node_name: None,
            roster: Roster::default(),
            ledger,
            marked_at: None,
            waves: BTreeMap::new(),
            moved: terms.began,
            notes: Vec::new(),
            was_cordoned: false,
            root_is_right: false,
            pods_have_run: false,
            disk_trouble: None,
            scan_asked: None,
            unsaved: true,
            contact: Contact::new(terms.began),
            claims: Claims::default(),
            detaches: Detaches::default(),
            early_release: EarlyRelease::default(),
        }
    }

    /// Takes up a predecessor's drain.
    pub fn resume(&mut self, step: &mut Step) {
        (self.contact, self.moved) = (Contact::new(step.now), step.now);
        self.note("the daemon was restarted in mid-drain, and carried on".into(), step);
    }

    /// A shutdown has begun, or its budget was cut.
    pub fn set_budget(&mut self, trigger: Trigger, budget: Budget) {
        if self.terms.budget.is_none() {
            self.waves.values_mut().for_each(|started| *started = budget.from);
            self.moved = budget.from;
        }
        self.terms = Terms { trigger, budget: Some(budget), deadline: budget.deadline(), ..self.terms };
        self.unsaved = true;
    }

    /// For the report and the journal, once.
    pub fn note(&mut self, note: String, step: &mut Step) {
        if !self.notes.contains(&note) {
            step.log(true, &note);
            self.notes.push(note);
        }
    }

    /// Whether it has learnt something that a successor could not find out again.
    pub fn take_unsaved(&mut self) -> bool {
        std::mem::take(&mut self.unsaved) | std::mem::take(&mut self.ledger.grew)
    }

    pub fn hear(&mut self, news: News, settings: &Settings, step: &mut Step) {
        let now = step.now;
        let mut effect = Effect::default();
        let cordon_is_coming = settings.node.cordon && self.marked_at.is_none() && self.waves.is_empty();
        let cordoned = self.was_cordoned || cordon_is_coming;
        match news {
            News::PodsListed(pods) => {
                self.contact.pods_listed(now);
                effect = self.roster.list(pods, cordoned, &settings.pods, step);
            }
            News::PodChanged(pod) => effect = self.roster.update(*pod, cordoned, &settings.pods, step),
            News::PodDeleted(key) => effect = self.roster.delete(&key, step),
            News::PodsLost(failure) => {
                if std::mem::take(&mut self.roster.current) {
                    step.log(true, format!("lost sight of the pods: {failure}"));
                }
                self.contact.pods_lost(failure, now);
            }
            News::Removed { key, how, result } => {
                self.contact.hear(&result, now);
                let retry = self.roster.longest_retry(&result, self.terms.budget.is_some());
                let member = self.roster.members.get_mut(&key);
                effect.went = member.is_some_and(|member| member.answered(how, &result, retry, step));
            }
            News::ClaimRead(claim, answer) => self.claims.answered(claim, answer, step),
            News::AttachmentsListed(answer) => self.detaches.listed(answer, &mut self.ledger, step),
            News::Attachment(id, answer) => effect.went = self.detaches.answered(&id, answer, &mut self.ledger, step),
            News::FreshPods(answer) => self.early_release.pods_listed(answer, &self.roster, step),
            News::Withdrawn(answer) => self.early_release.withdrawn(&answer, &mut self.ledger, step),
            News::Pinged(result) => self.contact.pinged(&result, now),
            News::NodeRead(result) | News::NodeWritten(result) => self.contact.hear(&result, now),
            News::NodeChanged(_) | News::Lease(_) => {}
        }
        self.unsaved |= effect.joined;
        if effect.went {
            self.moved = now;
        }
    }

    pub fn advance(&mut self, around: Surroundings, step: &mut Step) -> Option<Outcome> {
        let settings = around.settings;
        let lost = self.contact.is_lost(settings.cluster.unreachable_after, step);
        let disk = self.trusted_disk(around.scan);
        let evidence = Evidence { disk, node: around.node.filter(|_| !around.node_is_deleted) };
        // A scan that hangs must not keep the pods from stopping.
        let looked = around.scan.is_some_and(|scan| scan.began >= self.terms.began)
            || step.reached(self.terms.began + SCAN_PATIENCE);
        let retry = around.scan.filter(|_| disk.is_none()).map(|scan| scan.began + SCAN_PATIENCE);
        let mut scan_after = Some(self.terms.began).max(retry.filter(|at| step.reached(*at)));
        scan_after = scan_after.max(self.take_stock(evidence, looked, around, step));

        let can_act = self.roster.current && looked && !lost;
        if can_act && settings.volumes.wait {
            self.detaches.list(step);
        }
        let outcome = if let Some(rehearsal) = self.terms.rehearsal {
            (can_act && self.rehearse(rehearsal, around, step) || lost).then_some(Outcome::DryRun)
        } else if can_act {
            let may_evict = self.lead_is_over(around, step);
            if may_evict {
                self.evict(settings, around.race != Race::None, step);
            }
            if let Some((disk, scanned)) = disk {
                scan_after = scan_after.max(self.finish_deletions(disk, scanned, step));
            }
            self.release_volumes(evidence, settings, step);
            // The last word is a scan's, made when no pod could mount anything any more.
            let last_stop = self.roster.members.values().filter_map(|member| member.stopped_at).max();
            let pods_are_done = self.roster.members.values().all(|member| !member.state().is_awaited());
            scan_after = scan_after.max(last_stop.filter(|_| pods_are_done));
            let sure = disk.is_some_and(|(_, scanned)| Some(scanned) >= scan_after);
            (may_evict && pods_are_done && self.volumes_are_done(around, sure))
                .then(|| self.verdict())
                .or_else(|| self.outrun(around.race, step))
        } else {
            (lost && !self.awaits_unstage(settings, step)).then_some(Outcome::ApiUnreachable)
        };

        if around.scan.map(|scan| scan.began) < scan_after && self.scan_asked < scan_after {
            self.scan_asked = Some(step.now);
            step.act(Action::Scan);
        }
        let outcome = outcome.or_else(|| step.reached(self.terms.deadline).then(|| self.late_verdict(lost)))?;
        if let Some(failure) = self.contact.last_failure.clone().filter(|_| lost || !self.roster.current) {
            self.note(format!("the API server could not be used: {failure}"), step);
        }
        Some(outcome)
    }

    /// A root with no pod's folder, on a node that has pods, is the wrong root: not one where all is unmounted.
    fn trusted_disk<'a>(&mut self, scan: Option<&'a Scan>) -> Option<(&'a Disk, Moment)> {
        let scan = scan.filter(|scan| scan.began >= self.terms.began)?;
        if !self.root_is_right {
            let members = &self.roster.members;
            self.pods_have_run |= members.values().any(|it| it.pod.phase == Phase::Running && !it.is_leaving());
            self.root_is_right = scan.disk.as_ref().is_ok_and(|disk| members.keys().any(|key| disk.pods.contains(key)));
            self.unsaved |= self.root_is_right;
        }
        self.disk_trouble = match &scan.disk {
            Err(error) => Some(format!("cannot tell what is mounted: {error}")),
            Ok(_) if self.pods_have_run && !self.root_is_right => Some(
                "cannot tell what is mounted: the kubelet's root has none of this node's pods; set cluster.kubelet_root"
                    .into(),
            ),
            Ok(_) => None,
        };
        Some((scan.disk.as_ref().ok().filter(|_| self.disk_trouble.is_none())?, scan.began))
    }

    /// Brings the volumes' states up to date. Returns a moment after which a new scan would help.
    fn take_stock(
        &mut self,
        evidence: Evidence,
        looked: bool,
        around: Surroundings,
        step: &mut Step,
    ) -> Option<Moment> {
        if let Some(node) = around.node {
            self.node_name.get_or_insert_with(|| node.name.clone());
            self.was_cordoned |= node.cordoned;
        }
        if around.node_is_deleted {
            self.note("the Node was deleted".into(), step);
        }
        if around.marked && self.marked_at.is_none() {
            (self.marked_at, self.unsaved) = (Some(step.now), true);
        }
        self.ledger.gather(evidence, &self.roster);
        if looked && self.roster.current {
            self.claims.resolve(&mut self.roster, &mut self.ledger, step);
        }
        if let Some(node) = &self.node_name {
            self.ledger.merge_attachments(node);
        }
        // A server that stays holds its own volumes, and may be the client of another.
        let mut scan_after = None;
        for _ in 0..=self.roster.members.len() {
            let assessment = self.ledger.assess(evidence, &self.roster, step);
            if assessment.moved {
                self.moved = step.now;
            }
            scan_after = assessment.scan_after;
            if !self.shelter_servers(evidence.disk.is_some()) {
                break;
            }
        }
        scan_after
    }

    /// Evictions wait for the marks and the lead time, but for no more than a third of a shutdown's budget.
    fn lead_is_over(&self, around: Surroundings, step: &mut Step) -> bool {
        let settings = around.settings;
        let latest = self.terms.budget.map_or(Moment::NEVER, |budget| budget.from + budget.length / 3);
        let lead = if around.race == Race::None { settings.node.lead_time } else { Duration::ZERO };
        let unmarked = self.terms.began + settings.cluster.unreachable_after;
        let marked = self.marked_at.or(around.node_is_deleted.then_some(self.terms.began)).unwrap_or(unmarked);
        !self.waves.is_empty() || step.reached(latest.min(marked + lead))
    }

    fn release_volumes(&mut self, evidence: Evidence, settings: &Settings, step: &mut Step) {
        let Some(name) = self.node_name.as_ref().filter(|_| settings.volumes.wait) else { return };
        self.detaches.poll(&self.ledger, &self.roster, name, settings.volumes.poll_interval, step);
        if let Some(node) = evidence.node.filter(|_| settings.volumes.early_release) {
            self.early_release.advance(&mut self.ledger, &self.roster, node, step);
        }
    }

    fn volumes_are_done(&self, around: Surroundings, disk_is_sure: bool) -> bool {
        let all_are_known = disk_is_sure
            && self.detaches.were_listed()
            && (around.node.is_some() || around.node_is_deleted)
            && self.roster.members.values().all(|member| self.claims.were_tried(member) || member.stays());
        !around.settings.volumes.wait || all_are_known && self.ledger.volumes.values().all(|it| !it.state.is_awaited())
    }

    fn verdict(&self) -> Outcome {
        let left_behind = self.roster.members.values().any(|member| member.state() == PodState::LeftBehind);
        if left_behind { Outcome::Blocked } else { Outcome::Drained }
    }

    fn late_verdict(&self, lost: bool) -> Outcome {
        let refused = || self.roster.members.values().any(|member| member.state() == PodState::Refused);
        if self.terms.rehearsal.is_some() {
            Outcome::DryRun
        } else if lost || !self.roster.was_listed() {
            Outcome::ApiUnreachable
        } else if self.terms.budget.is_none() && refused() {
            Outcome::Blocked
        } else {
            Outcome::TimedOut
        }
    }

    /// With no API, only the kubelet can still gain anything. It may never have heard of an eviction, so it gets that
    /// pod's grace and the reserve, not the whole budget.
    fn awaits_unstage(&self, settings: &Settings, step: &mut Step) -> bool {
        let unstaging = self.ledger.volumes.values().filter(|volume| volume.is_unstaging(&self.roster));
        let stops = unstaging.flat_map(|volume| volume.members(&self.roster)).map(|member| {
            let left = member.evicted_at.unwrap_or(self.terms.began) + member.grace.unwrap_or(member.pod.grace);
            member.stopped_at.unwrap_or(left)
        });
        settings.volumes.wait && stops.max().is_some_and(|stop| !step.reached(stop + settings.volumes.reserve))
    }

    /// Ends a drain that the kubelet's own shutdown has left with nothing to gain. A detach needs no plugin here.
    fn outrun(&mut self, race: Race, step: &mut Step) -> Option<Outcome> {
        let detaching = [VolumeState::InUse, VolumeState::Attached, VolumeState::Detaching];
        let hopeful = self.ledger.volumes.values().any(|volume| detaching.contains(&volume.state));
        if race != Race::Over || hopeful || !step.reached(self.moved + QUIET_AFTER_KUBELET) {
            return None;
        }
        let quiet = span(QUIET_AFTER_KUBELET);
        self.note(format!("the kubelet has stopped every pod, CSI plugins too, and nothing moved for {quiet}"), step);
        Some(Outcome::TimedOut)
    }

    /// Returns whether the plan is whole.
    fn rehearse(&mut self, rehearsal: Rehearsal, around: Surroundings, step: &mut Step) -> bool {
        let mut whole = around.node.is_some() && (self.detaches.were_listed() || !around.settings.volumes.wait);
        for (key, member) in &mut self.roster.members {
            whole &= self.claims.were_tried(member);
            if rehearsal == Rehearsal::Thorough && member.is_to_evict() && member.answers == 0 {
                whole = false;
                if member.pace.is_due(step) {
                    let how = Removal::Rehearse;
                    member.pace.ask(step, Request::Remove { key: key.clone(), pod: member.pod.id.clone(), how });
                }
            }
        }
        whole
    }
}
