//! Persistent volumes, and the faults that the lab's storage can play.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat, open};
use serde_json::{Value, json};

use super::lab::OWNER;
use super::{Lab, eventually_some};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// CSI, attached and staged, as a cloud disk is.
    Disk,
    /// The same, as a raw block device.
    Block,
    /// CSI, staged but never attached.
    NoAttach,
    /// CSI, attached but never staged.
    NoStage,
    /// In-tree. The storage log has nothing on it.
    Local,
    /// In-tree. The storage log has nothing on it.
    Nfs,
}

pub struct Volume {
    disks: PathBuf,
    name: String,
}

impl Volume {
    fn fault(&self, fault: &str) -> PathBuf {
        self.disks.join(format!(".{fault}-{}", self.name))
    }

    fn set(self, fault: &str, seconds: u32) -> Self {
        fs::write(self.fault(fault), seconds.to_string()).unwrap();
        self
    }

    /// The unmount from its pod begins this late.
    pub fn unpublishes_in(self, seconds: u32) -> Self {
        self.set("busy", seconds)
    }

    /// Unstaging goes on for this long after the unmount.
    pub fn unstages_in(self, seconds: u32) -> Self {
        self.set("slow", seconds)
    }

    pub fn detaches_in(self, seconds: u32) -> Self {
        self.set("detach", seconds)
    }

    /// Until `mend`.
    pub fn never_unstages(self) -> Self {
        self.set("stuck", 0)
    }

    /// Until `mend`.
    pub fn never_detaches(self) -> Self {
        self.set("nodetach", 0)
    }

    /// Its next unstage pauses after the unmount: see `wait_until_unstaging`.
    pub fn pauses_in_unstage(self) -> Self {
        // The driver reads how long to pause from this file, and a pipe keeps it waiting for the answer.
        mknodat(CWD, self.fault("slow"), FileType::Fifo, Mode::RWXU, 0).unwrap();
        self
    }

    /// After `pauses_in_unstage`: waits until it has paused. Gives the function that lets it finish.
    #[track_caller]
    pub fn wait_until_unstaging(&self) -> impl FnOnce() + use<> {
        let writer = || open(self.fault("slow"), OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
        let mut pipe = fs::File::from(eventually_some("the driver is unstaging", || writer().ok()));
        fs::remove_file(self.fault("slow")).unwrap();
        move || pipe.write_all(b"0").unwrap()
    }

    pub fn mend(&self) {
        for fault in ["stuck", "nodetach"].map(|fault| self.fault(fault)).iter().filter(|file| file.exists()) {
            fs::remove_file(fault).unwrap();
        }
    }
}

impl Lab {
    /// Names a volume, to set its faults. Creates nothing.
    pub fn disk(&self, name: &str) -> Volume {
        Volume { disks: self.share.folder().join("disks"), name: self.unique(name) }
    }

    /// A persistent volume, and a claim of that name.
    pub fn volume(&self, name: &str, kind: Kind) -> Volume {
        let volume = self.volume_for_claim(name, kind, name);
        let mut spec = claim_spec(kind);
        spec["volumeName"] = json!(volume.name);
        self.create(
            json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}),
        );
        volume
    }

    /// A persistent volume, kept for a claim that something else creates.
    pub fn volume_for_claim(&self, name: &str, kind: Kind, claim: &str) -> Volume {
        let volume = self.disk(name);
        let name = &volume.name;
        let csi = |driver: &str| json!({"csi": {"driver": driver, "volumeHandle": name}});
        let mut spec = match kind {
            Kind::Disk | Kind::Block => csi("lab.csi"),
            Kind::NoAttach => csi("no-attach.lab.csi"),
            Kind::NoStage => csi("no-stage.lab.csi"),
            Kind::Nfs => json!({"nfs": {"server": "127.0.0.1", "path": format!("/{name}")}}),
            Kind::Local => {
                fs::create_dir(volume.disks.join(name)).unwrap();
                let mine = json!({"key": OWNER, "operator": "In", "values": [self.share.id]});
                json!({
                    "local": {"path": format!("/disks/{name}")},
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [mine]}]}},
                })
            }
        };
        let asked = claim_spec(kind);
        spec["accessModes"] = asked["accessModes"].clone();
        spec["volumeMode"] = asked["volumeMode"].clone();
        spec["capacity"] = asked["resources"]["requests"].clone();
        spec["claimRef"] = json!({"namespace": self.namespace(), "name": claim});
        self.create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}));
        volume
    }

    /// The nodes that the API has a VolumeAttachment of this volume for.
    pub fn attached_to(&self, volume: &str) -> Vec<String> {
        let all = self.api.list("/apis/storage.k8s.io/v1/volumeattachments");
        let its = all.iter().filter(|found| found["spec"]["source"]["persistentVolumeName"] == self.unique(volume));
        its.map(|found| found["spec"]["nodeName"].as_str().unwrap().to_owned()).collect()
    }
}

pub(super) fn claim_spec(kind: Kind) -> Value {
    json!({
        "accessModes": ["ReadWriteOnce"],
        "volumeMode": if kind == Kind::Block { "Block" } else { "Filesystem" },
        "storageClassName": "",
        "resources": {"requests": {"storage": "1Mi"}},
    })
}
