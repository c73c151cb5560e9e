# The least that `drainhold fence` needs. It is granted to the group drainhold:fencers, and to the service account
# kube-system/drainhold-fence for use from a pod. Whoever holds it can taint any node.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drainhold-fence
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drainhold-fence
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # To tell which pod an attachment belongs to.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drainhold-fence
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drainhold-fence}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "drainhold:fencers"}
  - {kind: ServiceAccount, namespace: kube-system, name: drainhold-fence}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drainhold-fence
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drainhold-fence
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drainhold-fence}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "drainhold:fencers"}
  - {kind: ServiceAccount, namespace: kube-system, name: drainhold-fence}
---
# A Node's Events live in the namespace default.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drainhold-fence
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drainhold-fence
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drainhold-fence}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "drainhold:fencers"}
  - {kind: ServiceAccount, namespace: kube-system, name: drainhold-fence}
