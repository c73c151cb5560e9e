"""Stands in for a database operator such as Zalando's for Postgres, with `node_readiness_label` set.

It moves the label `role=primary` to a replica on another node when the primary's node is cordoned and has also lost
`node-ready=true`. Neither alone moves it, and nor does a refused eviction.
"""

from actor import API, NAMESPACE, PODS, act
from api import Json


def is_leaving(node: Json) -> bool:
    return bool(node["spec"].get("unschedulable")) and node["metadata"]["labels"].get("node-ready") != "true"


def set_role(pod: Json, role: str) -> None:
    API.patch(f"{PODS}/{pod['metadata']['name']}", {"metadata": {"labels": {"role": role}}})


def switch_over(node: str) -> None:
    replicas = API.get(f"{PODS}?labelSelector=role=replica&fieldSelector=spec.nodeName!={node},status.phase=Running")
    primaries = API.get(f"{PODS}?labelSelector=role=primary&fieldSelector=spec.nodeName={node}")
    for primary, replica in zip(primaries["items"], replicas["items"], strict=False):
        API.log(node, "demoted", primary["metadata"]["name"])
        set_role(replica, "primary")
        set_role(primary, "replica")


def operate() -> None:
    for node in API.watch(f"/api/v1/nodes?labelSelector=lab/scenario={NAMESPACE}"):
        if is_leaving(node):
            switch_over(node["metadata"]["name"])


if __name__ == "__main__":
    act(operate, "watching")
