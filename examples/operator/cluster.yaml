# Three teams share 32 H100 and 32 A100 GPUs in two racks.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: research}
spec:
  parent: root
  deserved: {nvidia.com/gpu: "48"}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: llm
  annotations:
    lahar.dev/deserved-by-node-label: '{"example.com/model": {"H100": {"nvidia.com/gpu": 24}}}'
spec:
  parent: research
  deserved: {nvidia.com/gpu: "32"}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: vision
  annotations:
    lahar.dev/deserved-by-node-label: '{"example.com/model": {"H100": {"nvidia.com/gpu": 8}}}'
spec:
  parent: research
  deserved: {nvidia.com/gpu: "16"}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: notebooks}
spec:
  parent: root
  deserved: {nvidia.com/gpu: "16"}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 100
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: rack-1}
spec:
  tier: 1
  tierName: rack
  members:
  - type: Node
    selector: {labelMatch: {matchLabels: {example.com/rack: rack-1}}}
---
apiVersion: topology.volcano.sh/v1alpha1
kind: HyperNode
metadata: {name: rack-2}
spec:
  tier: 1
  tierName: rack
  members:
  - type: Node
    selector: {labelMatch: {matchLabels: {example.com/rack: rack-2}}}
