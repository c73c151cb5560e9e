apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /etc/kubernetes/manifests
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: systemd
enforceNodeAllocatable: []
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
maxPods: 250
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
# Nothing asks a lab node for logs or statistics, and making the server's key and measuring disks cost time.
enableServer: false
localStorageCapacityIsolation: false
volumeStatsAggPeriod: -1s
