# Two more nodes for examples/shared-cluster.
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-9, labels: {kubernetes.io/hostname: gpu-9}}
  status: &eight-gpus
    allocatable: {cpu: "96", memory: 1Ti, pods: "110", nvidia.com/gpu: "8"}
- apiVersion: v1
  kind: Node
  metadata: {name: gpu-10, labels: {kubernetes.io/hostname: gpu-10}}
  status: *eight-gpus
