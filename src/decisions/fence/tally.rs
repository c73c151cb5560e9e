//! Sorts a node's pods and volumes into those that are freed, those still awaited, and those that stay.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::evidence::{Attachment, Inventory, NO_EXECUTE, Node, OUT_OF_SERVICE, Pod, TAINT_VALUE, Toleration};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Pod,
    Volume,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Item {
    pub kind: Kind,
    pub name: String,
    /// Why it stays or is still there; for what is freed, what became of it.
    pub state: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub freed: Vec<Item>,
    pub awaited: Vec<Item>,
    pub stays: Vec<Item>,
    /// Everything in the last inventory, by a pod's UID or an attachment's name.
    #[serde(skip)]
    present: BTreeMap<String, (Kind, String)>,
}

impl Tally {
    /// `node` is `None` once it is deleted. A pod that tolerates the taint for `patience` or longer is not awaited.
    pub fn update(&mut self, inventory: &Inventory, node: Option<&Node>, patience: Duration) {
        let before = std::mem::take(&mut self.present);
        self.awaited.clear();
        self.stays.clear();

        let mut holders = Vec::new();
        for pod in &inventory.pods {
            let fate = pod_fate(pod, node, patience);
            if matches!(fate, Fate::Stays(_)) && !pod.finished {
                holders.push(pod);
            }
            self.add(&pod.uid, Kind::Pod, &pod.name, fate);
        }

        // Nothing in the API ties an inline or in-tree disk to its pod, so any pod that could own one holds them all.
        let is_attached = |claim: &String| inventory.attachments.iter().any(|it| it.claim.as_ref() == Some(claim));
        let unsure = holders.iter().find(|pod| pod.has_inline_disk || !pod.claims.iter().all(is_attached));
        let maybe_held = || unsure.map(|pod| Fate::Stays(format!("pod {}, which stays, may use it", pod.name)));
        for attachment in &inventory.attachments {
            let holder = holders.iter().find(|pod| attachment.claim.as_ref().is_some_and(|it| pod.claims.contains(it)));
            let held = match holder {
                _ if attachment.detaching => None,
                Some(pod) => Some(Fate::Stays(format!("pod {}, which stays, uses it", pod.name))),
                None => maybe_held().filter(|_| attachment.volume.is_none()),
            };
            let fate = held.unwrap_or_else(|| Fate::Awaited(attachment_state(attachment, inventory, node)));
            self.add(&attachment.name, Kind::Volume, attachment.volume.as_ref().unwrap_or(&attachment.name), fate);
        }
        for name in node.iter().flat_map(|node| &node.in_tree_volumes) {
            let fate = maybe_held().unwrap_or_else(|| Fate::Awaited("the Node still lists it as attached".into()));
            self.add(name, Kind::Volume, name, fate);
        }

        for (id, (kind, name)) in before.into_iter().filter(|(id, _)| !self.present.contains_key(id)) {
            let state = match kind {
                Kind::Pod => "deleted",
                Kind::Volume if id.starts_with("kubernetes.io/") => "no longer listed by a Node",
                Kind::Volume => "detached",
            };
            self.freed.push(Item { kind, name, state: state.into() });
        }
    }

    fn add(&mut self, id: &str, kind: Kind, name: &str, fate: Fate) {
        self.present.insert(id.into(), (kind, name.into()));
        let (list, state) = match fate {
            Fate::Awaited(state) => (&mut self.awaited, state),
            Fate::Stays(state) => (&mut self.stays, state),
        };
        list.push(Item { kind, name: name.into(), state });
    }
}

enum Fate {
    Awaited(String),
    Stays(String),
}

fn pod_fate(pod: &Pod, node: Option<&Node>, patience: Duration) -> Fate {
    if pod.terminating && !pod.finalizers.is_empty() {
        return Fate::Awaited(format!("held by the finalizer {}", pod.finalizers.join(", ")));
    }
    // The pod collector takes a deleted Node's pods, and a tainted one's terminating pods, whatever they tolerate.
    let Some(node) = node.filter(|_| !pod.terminating) else {
        return Fate::Awaited("the pod collector has yet to delete it".into());
    };
    let value = node.evicting_taint().map_or(TAINT_VALUE, |taint| taint.value.as_deref().unwrap_or(""));
    // Kubernetes goes by the first toleration that matches.
    match pod.tolerations.iter().find(|it| tolerates(it, value)).map(|it| it.seconds) {
        Some(None) => Fate::Stays("tolerates the taint".into()),
        Some(Some(seconds)) if seconds > 0 && seconds.unsigned_abs() >= patience.as_secs() => {
            Fate::Stays(format!("tolerates the taint for {seconds}s, which outlasts --timeout"))
        }
        // Kubernetes keeps an eviction that it has already scheduled, such as that for an unreachable node.
        Some(Some(seconds)) if seconds > 0 => Fate::Awaited(format!(
            "tolerates the taint for {seconds}s, or until its toleration of an unreachable node ends"
        )),
        _ => Fate::Awaited("not evicted yet".into()),
    }
}

fn tolerates(toleration: &Toleration, value: &str) -> bool {
    ["", OUT_OF_SERVICE].contains(&toleration.key.as_str())
        && ["", NO_EXECUTE].contains(&toleration.effect.as_str())
        && toleration.value.as_deref().is_none_or(|wanted| wanted == value)
}

fn attachment_state(attachment: &Attachment, inventory: &Inventory, node: Option<&Node>) -> String {
    let Attachment { name, driver, claim, finalizers, .. } = attachment;
    let user =
        inventory.pods.iter().find(|pod| !pod.finished && claim.as_ref().is_some_and(|it| pod.claims.contains(it)));
    match (&attachment.detach_error, user) {
        (Some(error), _) => format!("{driver} failed to detach it: {error} (VolumeAttachment {name})"),
        _ if attachment.detaching => {
            format!("{driver} has yet to detach it (VolumeAttachment {name}, finalizer {})", finalizers.join(", "))
        }
        (None, Some(pod)) => format!("pod {} still uses it", pod.name),
        (None, None) if node.is_none() => format!(
            "no detach has been asked for: with no Node to taint, the controller waits 6 minutes for an unmount, \
             or for good if forced detach is disabled (VolumeAttachment {name})"
        ),
        (None, None) => format!("no detach has been asked for yet (VolumeAttachment {name})"),
    }
}
