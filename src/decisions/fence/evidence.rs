//! What a fence is told about the cluster.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::decisions::failure::Failure;
use crate::decisions::time::Moment;

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
pub const CLOUD_SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
/// The value that Kubernetes' manual gives the taint, and so the one that tolerations name.
pub const TAINT_VALUE: &str = "nodeshutdown";
pub const NO_EXECUTE: &str = "NoExecute";
/// The Node annotation that holds a [`Mark`].
pub const MARK: &str = "drainhold/fence";
const MARK_VERSION: u32 = 1;

/// One reading of the Node and its Lease. `None` means that the server said there is none.
#[derive(Clone, Debug)]
pub struct Pulse {
    pub asked: Moment,
    pub node: Result<Option<Node>, Failure>,
    pub lease: Result<Option<Lease>, Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lease {
    /// From the node's clock, so it is only ever compared for equality.
    pub renewed: String,
    pub duration: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// The kubelet's own word, or nobody's.
    #[default]
    NotReady,
    /// The node controller has stopped hearing from the kubelet.
    Silent,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub uid: String,
    pub resource_version: String,
    pub boot_id: String,
    pub provider_id: String,
    pub readiness: Readiness,
    pub taints: Vec<Taint>,
    /// The text of the [`MARK`] annotation.
    pub mark: Option<String>,
    /// Entries of `volumesAttached` that have no VolumeAttachment: in-tree iSCSI and Fibre Channel.
    pub in_tree_volumes: Vec<String>,
}

/// Spelled as the API spells it, since a patch replaces the whole list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Proof {
    CloudTaint,
    PowerCheck,
    AdminsWord,
}

impl Proof {
    pub fn describe(self) -> &'static str {
        match self {
            Self::CloudTaint => "the cloud's shutdown taint",
            Self::PowerCheck => "a power check that said off",
            Self::AdminsWord => "the admin's word (--powered-off)",
        }
    }
}

/// Says which taint is ours. It is written in the same patch as that taint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Mark {
    version: u32,
    /// The taint's `timeAdded`. One that an admin has put in its place has another, or none.
    taint_added: String,
    boot_id: String,
    by: String,
    proof: Proof,
}

/// The Node's taints and mark as they should be, if the Node is still as it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Patch {
    pub resource_version: String,
    pub taints: Vec<Taint>,
    pub mark: Option<String>,
}

impl Node {
    fn read_mark(&self) -> Option<Mark> {
        serde_json::from_str(self.mark.as_deref()?).ok().filter(|mark: &Mark| mark.version == MARK_VERSION)
    }

    /// There is a mark, but a newer drainhold or somebody's hand wrote it.
    pub fn has_unreadable_mark(&self) -> bool {
        self.mark.is_some() && self.read_mark().is_none()
    }

    fn owns(&self, taint: &Taint) -> bool {
        self.read_mark().is_some_and(|mark| *taint == our_taint(mark.taint_added))
    }

    pub fn has_our_taint(&self) -> bool {
        self.taints.iter().any(|taint| self.owns(taint))
    }

    pub fn has_foreign_taint(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE && !self.owns(taint))
    }

    /// The out-of-service taint that evicts pods, whoever set it.
    pub fn evicting_taint(&self) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.key == OUT_OF_SERVICE && taint.effect == NO_EXECUTE)
    }

    pub fn is_off_says_cloud(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == CLOUD_SHUTDOWN)
    }

    /// We only ever taint a node that is not Ready, so this one has been back since.
    pub fn has_outlived_our_taint(&self) -> bool {
        let has_booted = self.read_mark().is_some_and(|mark| mark.boot_id != self.boot_id);
        self.has_our_taint() && (has_booted || self.readiness == Readiness::Ready)
    }

    pub fn with_our_taint(&self, added: &str, by: &str, proof: Proof) -> Patch {
        let boot_id = self.boot_id.clone();
        let mark = Mark { version: MARK_VERSION, taint_added: added.into(), boot_id, by: by.into(), proof };
        Patch {
            resource_version: self.resource_version.clone(),
            taints: self.taints.iter().cloned().chain([our_taint(added.into())]).collect(),
            mark: Some(serde_json::json!(mark).to_string()),
        }
    }

    /// `None` if nothing of ours is there.
    pub fn without_ours(&self) -> Option<Patch> {
        self.read_mark().map(|_| Patch {
            resource_version: self.resource_version.clone(),
            taints: self.taints.iter().filter(|taint| !self.owns(taint)).cloned().collect(),
            mark: None,
        })
    }
}

fn our_taint(added: String) -> Taint {
    let value = Some(TAINT_VALUE.into());
    Taint { key: OUT_OF_SERVICE.into(), value, effect: NO_EXECUTE.into(), time_added: Some(added) }
}

/// What is bound to the node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub pods: Vec<Pod>,
    pub attachments: Vec<Attachment>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub uid: String,
    /// `namespace/name`.
    pub name: String,
    pub terminating: bool,
    pub finished: bool,
    pub finalizers: Vec<String>,
    pub tolerations: Vec<Toleration>,
    /// Each as `namespace/name`.
    pub claims: Vec<String>,
    /// It names a disk in its own spec, with no claim.
    pub has_inline_disk: bool,
}

/// Empty fields are as in the API: they match anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Toleration {
    pub key: String,
    /// `None` for the operator `Exists`.
    pub value: Option<String>,
    pub effect: String,
    pub seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attachment {
    pub name: String,
    pub driver: String,
    /// The PersistentVolume, unless the disk is inline.
    pub volume: Option<String>,
    /// `namespace/name`.
    pub claim: Option<String>,
    pub detaching: bool,
    pub detach_error: Option<String>,
    pub finalizers: Vec<String>,
}
