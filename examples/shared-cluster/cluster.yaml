# Eight training nodes of 8 GPUs, shared by three teams.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-1, labels: {kubernetes.io/hostname: gpu-1}}
  status: &eight-gpus
    allocatable: {cpu: "96", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-2, labels: {kubernetes.io/hostname: gpu-2}}
  status: *eight-gpus
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-3, labels: {kubernetes.io/hostname: gpu-3}}
  status: *eight-gpus
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-4, labels: {kubernetes.io/hostname: gpu-4}}
  status: *eight-gpus
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-5, labels: {kubernetes.io/hostname: gpu-5}}
  status: *eight-gpus
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-6, labels: {kubernetes.io/hostname: gpu-6}}
  status: *eight-gpus
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-7, labels: {kubernetes.io/hostname: gpu-7}}
  status: *eight-gpus
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-8, labels: {kubernetes.io/hostname: gpu-8}}
  status: *eight-gpus
---
# A team may borrow idle GPUs, and gives them back when their owner needs them.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: language}
spec:
  deserved: {cpu: "384", memory: 4096Gi, nvidia.com/gpu: "32"}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vision}
spec:
  deserved: {cpu: "288", memory: 3072Gi, nvidia.com/gpu: "24"}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: serving}
spec:
  deserved: {cpu: "96", memory: 1024Gi, nvidia.com/gpu: "8"}
  capability: {nvidia.com/gpu: "12"}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: flagship}
value: 1000
