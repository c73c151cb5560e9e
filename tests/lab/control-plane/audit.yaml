# The API server's own record of who evicted or deleted a pod, or changed a node, with the request and the answer's code.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  # When a disruption budget opens. The controllers act as the admin.
  - {level: Request, verbs: [update], resources: [{group: policy, resources: [poddisruptionbudgets/status]}]}
  - {level: None, users: [admin]}
  - {level: Request, verbs: [create], resources: [{resources: [pods/eviction]}]}
  - {level: Request, verbs: [delete], resources: [{resources: [pods]}]}
  - {level: Request, verbs: [patch, update], resources: [{resources: [nodes, nodes/status]}]}
  # Everything that is asked under the role in packaging/rbac/node.yaml.
  - {level: Metadata, users: ["system:serviceaccount:kube-system:drainhold"]}
