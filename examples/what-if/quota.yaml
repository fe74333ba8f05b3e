# Sixteen GPUs of examples/shared-cluster move from language to vision.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: language}
spec:
  deserved: {cpu: "192", memory: 2048Gi, nvidia.com/gpu: "16"}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vision}
spec:
  deserved: {cpu: "480", memory: 5120Gi, nvidia.com/gpu: "40"}
