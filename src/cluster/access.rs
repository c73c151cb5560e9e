//! What the credential may do, by the API server's own word.

use futures_util::future::join_all;
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use serde_json::{Value, json};

use super::Session;
use crate::decisions::check::Need;
use crate::decisions::failure::Failure;
use crate::decisions::world::{Disk, Node, Pod, VolumeId};

impl Session {
    /// The Node authorizer decides by name, so rights to pods and volumes are tried on this node's own, where it has any.
    pub async fn permissions(
        &self,
        node: &Node,
        pods: &[Pod],
        disk: Option<&Disk>,
    ) -> Vec<(Need, String, Result<bool, Failure>)> {
        let own = json!({"name": self.node});
        let selector = json!({"fieldSelector": {"rawSelector": format!("spec.nodeName={}", self.node)}});
        let pod = pods.first().map(|pod| json!({"namespace": pod.id.namespace, "name": pod.id.name}));
        let claim =
            pods.iter().find_map(|pod| Some(json!({"namespace": pod.id.namespace, "name": pod.claims.first()?})));
        let on_disk = disk.into_iter().flat_map(|disk| &disk.volumes);
        let mut mounted =
            on_disk.filter(|(id, traces)| matches!(id, VolumeId::Csi { .. }) && !traces.pod_mounts.is_empty());
        let volume = mounted.find_map(|(_, traces)| Some(json!({"name": traces.name.as_ref()?})));
        let attached =
            node.volumes_attached.iter().find_map(|entry| VolumeId::from_node_entry(entry)?.attachment(&self.node));
        let lease = json!({"group": "coordination.k8s.io", "namespace": "kube-node-lease", "name": self.node});
        let needs = [
            (Need::ReadNode, "get", "nodes", Some(own.clone())),
            (Need::WatchNode, "watch", "nodes", Some(own.clone())),
            (Need::PatchNode, "patch", "nodes", Some(own.clone())),
            (Need::PatchNodeStatus, "patch", "nodes/status", Some(own)),
            (Need::ListPods, "list", "pods", Some(selector.clone())),
            (Need::WatchPods, "watch", "pods", Some(selector)),
            (Need::EvictPods, "create", "pods/eviction", pod.clone().or(Some(json!({})))),
            (Need::DeletePods, "delete", "pods", pod.or(Some(json!({})))),
            (Need::ReadClaims, "get", "persistentvolumeclaims", claim),
            (Need::ReadVolumes, "get", "persistentvolumes", volume),
            (
                Need::ReadAttachments,
                "get",
                "volumeattachments",
                attached.map(|name| json!({"group": "storage.k8s.io", "name": name})),
            ),
            (Need::ReadLease, "get", "leases", Some(lease)),
            (Need::CreateEvents, "create", "events", Some(json!({"namespace": "default"}))),
        ];
        let reviews = needs.into_iter().filter_map(|(need, verb, resource, attributes)| {
            let attributes = attributes?;
            Some(async move { (need, format!("{verb} {resource}"), self.may(verb, resource, attributes).await) })
        });
        join_all(reviews).await
    }

    async fn may(&self, verb: &str, resource: &str, mut attributes: Value) -> Result<bool, Failure> {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        if let Some(attributes) = attributes.as_object_mut() {
            let asked = [("verb", verb), ("resource", resource), ("subresource", subresource)];
            attributes.extend(asked.map(|(key, value)| (key.into(), value.into())));
        }
        let review = json!({"spec": {"resourceAttributes": attributes}});
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let answer: SelfSubjectAccessReview = self.api.post(path, &review).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}
