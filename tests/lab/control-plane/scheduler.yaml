# Only node affinity scores, so a pod goes to the node that it prefers whenever that node will take it.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {kubeconfig: "KUBECONFIG"}
leaderElection: {leaderElect: false}
podMaxBackoffSeconds: 1
profiles:
  - plugins:
      preScore: {disabled: [{name: "*"}], enabled: [{name: NodeAffinity}]}
      score: {disabled: [{name: "*"}], enabled: [{name: NodeAffinity}]}
