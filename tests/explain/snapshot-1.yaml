apiVersion: v1
kind: ConfigMap
metadata:
  name: lahar-snapshot
  namespace: default
  creationTimestamp: '2026-12-25T13:00:43Z'
  annotations:
    lahar.dev/snapshot-format: '1'
data:
  volcano-scheduler.conf: "actions: enqueue, allocate, preempt\ntiers:\n- plugins:\n
    \ - name: priority\n  - name: gang\n    enablePreemptable: false\n  - name: conformance\n-
    plugins:\n  - name: predicates\n  - name: proportion\n  - name: nodeorder\n"
---
apiVersion: v1
kind: Namespace
metadata:
  name: default
  uid: 572b189f-f7ea-4627-a049-2fe8c860b949
  resourceVersion: '31'
  creationTimestamp: '2026-12-25T13:00:22Z'
  labels:
    kubernetes.io/metadata.name: default
---
apiVersion: v1
kind: Namespace
metadata:
  name: kube-node-lease
  uid: 67b94485-d508-4ba9-a757-bc25e41ccbe0
  resourceVersion: '35'
  creationTimestamp: '2026-12-25T13:00:22Z'
  labels:
    kubernetes.io/metadata.name: kube-node-lease
---
apiVersion: v1
kind: Namespace
metadata:
  name: kube-public
  uid: ecb8ceb5-caff-4333-b2be-3f87e601b4f6
  resourceVersion: '22'
  creationTimestamp: '2026-12-25T13:00:22Z'
  labels:
    kubernetes.io/metadata.name: kube-public
---
apiVersion: v1
kind: Namespace
metadata:
  name: kube-system
  uid: 77bcef63-ccc3-48c7-b17b-2fe4db7cb535
  resourceVersion: '10'
  creationTimestamp: '2026-12-25T13:00:22Z'
  labels:
    kubernetes.io/metadata.name: kube-system
---
apiVersion: v1
kind: Namespace
metadata:
  name: volcano-system
  uid: 387e9954-4eca-4073-aa8f-bfba4355f62f
  resourceVersion: '198'
  creationTimestamp: '2026-12-25T13:00:25Z'
  labels:
    kubernetes.io/metadata.name: volcano-system
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: high
  uid: 2d242188-f02b-461a-a4a2-3dfb486bcaba
  resourceVersion: '235'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:28Z'
value: 9
preemptionPolicy: PreemptLowerPriority
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: low
  uid: 94a65b52-8dcd-4da9-8512-d92d410d5105
  resourceVersion: '234'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:28Z'
value: 1
preemptionPolicy: PreemptLowerPriority
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: system-cluster-critical
  uid: d52d3863-f0a4-4489-9735-83a64916f4cb
  resourceVersion: '45'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:22Z'
value: 2000000000
preemptionPolicy: PreemptLowerPriority
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: system-node-critical
  uid: b88d5a11-1c90-4abb-aa65-ba9e406c2c9e
  resourceVersion: '42'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:22Z'
value: 2000001000
preemptionPolicy: PreemptLowerPriority
---
apiVersion: v1
kind: Node
metadata:
  name: n1
  uid: 2a5adf7d-6150-43e3-9daa-71c16f96e23e
  resourceVersion: '236'
  creationTimestamp: '2026-12-25T13:00:28Z'
  labels:
    kubernetes.io/hostname: n1
spec: {}
status:
  allocatable:
    cpu: '64'
    memory: 256Gi
    nvidia.com/gpu: '8'
    pods: '110'
---
apiVersion: v1
kind: Node
metadata:
  name: n2
  uid: 8f8943aa-d39a-4b34-ab90-2e26f5dea281
  resourceVersion: '237'
  creationTimestamp: '2026-12-25T13:00:28Z'
  labels:
    kubernetes.io/hostname: n2
spec: {}
status:
  allocatable:
    cpu: '64'
    memory: 256Gi
    nvidia.com/gpu: '8'
    pods: '110'
---
apiVersion: v1
kind: Node
metadata:
  name: n3
  uid: 6e868bb1-653c-4366-95a2-b0e734945a44
  resourceVersion: '238'
  creationTimestamp: '2026-12-25T13:00:28Z'
  labels:
    kubernetes.io/hostname: n3
spec: {}
status:
  allocatable:
    cpu: '64'
    memory: 256Gi
    nvidia.com/gpu: '8'
    pods: '110'
---
apiVersion: v1
kind: Node
metadata:
  name: n4
  uid: 2ca0fd32-1aae-4f85-aa49-1afe92510c1e
  resourceVersion: '239'
  creationTimestamp: '2026-12-25T13:00:28Z'
  labels:
    kubernetes.io/hostname: n4
spec: {}
status:
  allocatable:
    cpu: '64'
    memory: 256Gi
    nvidia.com/gpu: '8'
    pods: '110'
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: default
  uid: f319139c-bccf-4a23-9f0c-7ccbd93956bb
  resourceVersion: '253'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:35Z'
spec:
  weight: 1
  reclaimable: true
  parent: root
  dequeueStrategy: traverse
status:
  state: Open
  allocated:
    cpu: '0'
    memory: '0'
    nvidia.com/gpu: '16'
    pods: '2'
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: q
  uid: aefc4568-97b0-4195-8e1e-ecdb5d1164d0
  resourceVersion: '257'
  generation: 2
  creationTimestamp: '2026-12-25T13:00:30Z'
spec:
  weight: 1
  capability:
    nvidia.com/gpu: '6'
  parent: root
  dequeueStrategy: traverse
status:
  state: Open
  allocated:
    cpu: '0'
    memory: '0'
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: root
  uid: ac1d5524-ad5c-4ea4-919b-945e8feb68c7
  resourceVersion: '260'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:35Z'
spec:
  weight: 1
  reclaimable: false
  dequeueStrategy: traverse
status:
  state: Open
  allocated:
    cpu: '0'
    memory: '0'
    nvidia.com/gpu: '16'
    pods: '2'
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: urgent
  namespace: default
  uid: 375530ef-ce8f-4e58-8268-6906773d7660
  resourceVersion: '264'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:39Z'
spec:
  queue: default
  priorityClassName: high
  maxRetry: 3
  tasks:
  - name: w
    replicas: 3
    template:
      metadata: {}
      spec:
        containers:
        - name: main
          image: work
          resources:
            limits:
              nvidia.com/gpu: '8'
        restartPolicy: Never
status:
  state:
    phase: Pending
    lastTransitionTime: '2026-12-25T13:00:39.917614Z'
  minAvailable: 3
  runningDuration: 1s
  conditions:
  - status: Pending
    lastTransitionTime: '2026-12-25T13:00:39.917614Z'
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: fits
  namespace: default
  uid: 743c56e0-6b21-4523-b14b-55ebcbae5ee0
  resourceVersion: '265'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:39Z'
spec:
  minMember: 1
  queue: q
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: old
  namespace: default
  uid: 504f8032-4023-43d5-bf90-31bce6df1abd
  resourceVersion: '262'
  generation: 3
  creationTimestamp: '2026-12-25T13:00:30Z'
spec:
  minMember: 2
  queue: default
  priorityClassName: low
status:
  phase: Running
  conditions:
  - type: Scheduled
    status: 'True'
    reason: tasks in gang are ready to be scheduled
    lastTransitionTime: '2026-12-25T13:00:39Z'
  running: 2
  succeeded: 0
  failed: 0
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: podgroup-5ffdadda-151a-49f2-8e5a-52516c9c3301
  namespace: default
  uid: c7bc1c12-2c34-497a-b1e7-bef85d63e13b
  resourceVersion: '271'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:42Z'
  ownerReferences:
  - apiVersion: v1
    kind: Pod
    name: lone
    uid: 5ffdadda-151a-49f2-8e5a-52516c9c3301
    controller: true
spec:
  minMember: 1
  minResources:
    count/pods: '1'
    cpu: '1'
    limits.cpu: '1'
    pods: '1'
    requests.cpu: '1'
  queue: default
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: urgent-375530ef-ce8f-4e58-8268-6906773d7660
  namespace: default
  uid: 0b5bcca4-d9ff-419d-9cb1-b773d21f327d
  resourceVersion: '266'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:39Z'
  ownerReferences:
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    name: urgent
    uid: 375530ef-ce8f-4e58-8268-6906773d7660
    controller: true
    blockOwnerDeletion: true
spec:
  minMember: 3
  minTaskMember:
    w: 3
  minResources:
    count/pods: '3'
    nvidia.com/gpu: '24'
    pods: '3'
    requests.nvidia.com/gpu: '24'
  queue: default
  priorityClassName: high
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: wide
  namespace: default
  uid: 0ed9587e-4065-4bbc-b5f9-d8ff2d806556
  resourceVersion: '268'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:39Z'
spec:
  minMember: 1
  queue: q
---
apiVersion: v1
kind: Pod
metadata:
  name: fits-0
  namespace: default
  uid: 4a2501d9-2cf2-4952-83e5-a163f00a4a5f
  resourceVersion: '267'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:39Z'
  annotations:
    scheduling.k8s.io/group-name: fits
spec:
  containers:
  - name: main
    image: work
    resources:
      requests:
        nvidia.com/gpu: '6'
      limits:
        nvidia.com/gpu: '6'
  schedulerName: volcano
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  preemptionPolicy: PreemptLowerPriority
  restartPolicy: Never
  terminationGracePeriodSeconds: 30
status:
  phase: Pending
---
apiVersion: v1
kind: Pod
metadata:
  name: lone
  namespace: default
  uid: 5ffdadda-151a-49f2-8e5a-52516c9c3301
  resourceVersion: '272'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:42Z'
  annotations:
    scheduling.k8s.io/group-name: podgroup-5ffdadda-151a-49f2-8e5a-52516c9c3301
spec:
  containers:
  - name: main
    image: work
    resources:
      requests:
        cpu: '1'
      limits:
        cpu: '1'
  schedulerName: volcano
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  preemptionPolicy: PreemptLowerPriority
  restartPolicy: Never
  terminationGracePeriodSeconds: 30
status:
  phase: Pending
---
apiVersion: v1
kind: Pod
metadata:
  name: old-0
  namespace: default
  uid: c5e6ea46-b2b9-479e-8540-75aa49fff15f
  resourceVersion: '259'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:30Z'
  annotations:
    scheduling.k8s.io/group-name: old
spec:
  containers:
  - name: main
    image: work
    resources:
      requests:
        nvidia.com/gpu: '8'
      limits:
        nvidia.com/gpu: '8'
  nodeName: n1
  schedulerName: volcano
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 1
  priorityClassName: low
  preemptionPolicy: PreemptLowerPriority
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
status:
  phase: Running
  startTime: '2026-12-25T13:00:39Z'
  conditions:
  - type: Initialized
    status: 'True'
    lastTransitionTime: '2026-12-25T13:00:39Z'
  - type: ContainersReady
    status: 'True'
    lastTransitionTime: '2026-12-25T13:00:39Z'
  - type: Ready
    status: 'True'
    lastTransitionTime: '2026-12-25T13:00:39Z'
  - type: PodScheduled
    status: 'True'
    lastTransitionTime: '2026-12-25T13:00:39Z'
  containerStatuses:
  - name: main
    ready: true
    restartCount: 0
    state: {}
---
apiVersion: v1
kind: Pod
metadata:
  name: old-1
  namespace: default
  uid: ad7e7a56-0978-4611-ba8f-02873d03aad8
  resourceVersion: '254'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:30Z'
  annotations:
    scheduling.k8s.io/group-name: old
spec:
  containers:
  - name: main
    image: work
    resources:
      requests:
        nvidia.com/gpu: '8'
      limits:
        nvidia.com/gpu: '8'
  nodeName: n2
  schedulerName: volcano
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 1
  priorityClassName: low
  preemptionPolicy: PreemptLowerPriority
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
status:
  phase: Running
  startTime: '2026-12-25T13:00:39Z'
  conditions:
  - type: Initialized
    status: 'True'
    lastTransitionTime: '2026-12-25T13:00:39Z'
  - type: ContainersReady
    status: 'True'
    lastTransitionTime: '2026-12-25T13:00:39Z'
  - type: Ready
    status: 'True'
    lastTransitionTime: '2026-12-25T13:00:39Z'
  - type: PodScheduled
    status: 'True'
    lastTransitionTime: '2026-12-25T13:00:39Z'
  containerStatuses:
  - name: main
    ready: true
    restartCount: 0
    state: {}
---
apiVersion: v1
kind: Pod
metadata:
  name: wide-0
  namespace: default
  uid: ea0eef4f-44fe-4c07-9869-da1dcfe02d9f
  resourceVersion: '269'
  generation: 1
  creationTimestamp: '2026-12-25T13:00:40Z'
  annotations:
    scheduling.k8s.io/group-name: wide
spec:
  containers:
  - name: main
    image: work
    resources:
      requests:
        nvidia.com/gpu: '7'
      limits:
        nvidia.com/gpu: '7'
  schedulerName: volcano
  tolerations:
  - key: node.kubernetes.io/not-ready
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  - key: node.kubernetes.io/unreachable
    operator: Exists
    effect: NoExecute
    tolerationSeconds: 300
  priority: 0
  preemptionPolicy: PreemptLowerPriority
  restartPolicy: Never
  terminationGracePeriodSeconds: 30
status:
  phase: Pending
