apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
clusterDomain: cluster.local
resolvConf: ""
staticPodPath: /etc/kubernetes/manifests
# The images cannot be pulled again, and the disk may be as full as it likes.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
# Less to do on an emulated CPU, and longer to do it in.
cgroupsPerQOS: false
enforceNodeAllocatable: []
makeIPTablesUtilChains: false
runtimeRequestTimeout: 10m
# So that an overfull emptyDir is seen in seconds.
volumeStatsAggPeriod: 10s
