apiVersion: v1
kind: ConfigMap
metadata:
  name: lahar-snapshot
  namespace: default
  creationTimestamp: '2026-12-25T19:18:34Z'
  annotations:
    lahar.dev/snapshot-format: '1'
data:
  volcano-scheduler.conf: "actions: enqueue, allocate, backfill\ntiers:\n- plugins:\n
    \ - name: priority\n  - name: gang\n    enablePreemptable: false\n  - name: conformance\n-
    plugins:\n  - name: overcommit\n  - name: drf\n    enablePreemptable: false\n
    \ - name: predicates\n  - name: proportion\n  - name: nodeorder\n  - name: binpack\n"
---
apiVersion: v1
kind: Namespace
metadata:
  name: default
  uid: 05d70906-4b0d-4e9d-a1e3-0d7625173a3c
  resourceVersion: '25'
  creationTimestamp: '2026-12-25T19:17:47Z'
  labels:
    kubernetes.io/metadata.name: default
---
apiVersion: v1
kind: Namespace
metadata:
  name: kube-node-lease
  uid: 19dd155b-88c4-4769-aaf8-82b60b918116
  resourceVersion: '35'
  creationTimestamp: '2026-12-25T19:17:47Z'
  labels:
    kubernetes.io/metadata.name: kube-node-lease
---
apiVersion: v1
kind: Namespace
metadata:
  name: kube-public
  uid: 79a534b7-2309-4b3f-98a4-093c897e7e76
  resourceVersion: '20'
  creationTimestamp: '2026-12-25T19:17:47Z'
  labels:
    kubernetes.io/metadata.name: kube-public
---
apiVersion: v1
kind: Namespace
metadata:
  name: kube-system
  uid: b84616ee-847d-4793-8d30-6d6bfa8e4ecf
  resourceVersion: '6'
  creationTimestamp: '2026-12-25T19:17:46Z'
  labels:
    kubernetes.io/metadata.name: kube-system
---
apiVersion: v1
kind: Namespace
metadata:
  name: volcano-system
  uid: 970641c0-621b-4f08-b93e-62ff228d267a
  resourceVersion: '198'
  creationTimestamp: '2026-12-25T19:17:56Z'
  labels:
    kubernetes.io/metadata.name: volcano-system
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: system-cluster-critical
  uid: dd03411e-c1c9-4eeb-9ab6-d932b96e2371
  resourceVersion: '32'
  generation: 1
  creationTimestamp: '2026-12-25T19:17:47Z'
value: 2000000000
preemptionPolicy: PreemptLowerPriority
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: system-node-critical
  uid: e433f168-fe2d-4ae1-abec-9aff517a9572
  resourceVersion: '21'
  generation: 1
  creationTimestamp: '2026-12-25T19:17:47Z'
value: 2000001000
preemptionPolicy: PreemptLowerPriority
---
apiVersion: v1
kind: Node
metadata:
  name: n1
  uid: c41f6f9a-602e-4e5c-93d7-4b932dcf69ab
  resourceVersion: '234'
  creationTimestamp: '2026-12-25T19:18:02Z'
  labels:
    kubernetes.io/hostname: n1
spec: {}
status:
  allocatable:
    cpu: '12'
    memory: 256Gi
    pods: '110'
  conditions:
  - type: Ready
    status: 'True'
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: default
  uid: 38c69d44-d47c-46df-a4c8-05af522e3378
  resourceVersion: '406'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:12Z'
spec:
  weight: 1
  reclaimable: true
  parent: root
  dequeueStrategy: traverse
status:
  state: Open
  allocated:
    cpu: '5'
    memory: '0'
    pods: '5'
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: root
  uid: c6f520db-b9a7-4a47-b47a-854782e7189e
  resourceVersion: '409'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:12Z'
spec:
  weight: 1
  reclaimable: false
  dequeueStrategy: traverse
status:
  state: Open
  allocated:
    cpu: '5'
    memory: '0'
    pods: '5'
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: partial
  namespace: default
  uid: a8243fd2-8fdf-4604-83c2-9435b6b3a13d
  resourceVersion: '346'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:12Z'
spec:
  queue: default
  maxRetry: 3
  tasks:
  - name: w
    replicas: 2
    template:
      metadata:
        annotations:
          lahar.dev/run-for: 1h
      spec:
        containers:
        - name: main
          image: work
          resources:
            limits:
              cpu: '1'
        restartPolicy: Never
        terminationGracePeriodSeconds: 1
  policies:
  - action: RestartJob
    event: PodEvicted
status:
  state:
    phase: Running
    lastTransitionTime: '2026-12-25T19:18:14.753272Z'
  minAvailable: 2
  pending: 0
  running: 1
  succeeded: 1
  runningDuration: 5s
  taskStatusCount:
    w:
      phase:
        Running: 1
        Succeeded: 1
  conditions:
  - status: Pending
    lastTransitionTime: '2026-12-25T19:18:12.309882Z'
  - status: Running
    lastTransitionTime: '2026-12-25T19:18:14.753272Z'
  controlledResources:
    lahar.dev/record: '{"succeeded":{"w":"0"},"seen":{"w":"1"},"sizes":"2"}'
    plugin-svc: svc
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: resumed
  namespace: default
  uid: fe6e24c8-bc75-4eb8-ba73-f1f80e0e6d39
  resourceVersion: '410'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:12Z'
spec:
  queue: default
  maxRetry: 3
  tasks:
  - name: w
    replicas: 1
    template:
      metadata:
        annotations:
          lahar.dev/run-for: 1h
      spec:
        containers:
        - name: main
          image: work
          resources:
            limits:
              cpu: '1'
        restartPolicy: Never
        terminationGracePeriodSeconds: 1
  policies:
  - action: RestartJob
    event: PodEvicted
status:
  state:
    phase: Running
    lastTransitionTime: '2026-12-25T19:18:22.550425Z'
  minAvailable: 1
  pending: 0
  running: 1
  version: 2
  retryCount: 1
  runningDuration: 11s
  taskStatusCount:
    w:
      phase:
        Running: 1
  conditions:
  - status: Aborting
    lastTransitionTime: '2026-12-25T19:18:21.616545Z'
  - status: Aborted
    lastTransitionTime: '2026-12-25T19:18:22.059484Z'
  - status: Restarting
    lastTransitionTime: '2026-12-25T19:18:22.191289Z'
  - status: Pending
    lastTransitionTime: '2026-12-25T19:18:22.237566Z'
  - status: Running
    lastTransitionTime: '2026-12-25T19:18:22.550425Z'
  controlledResources:
    lahar.dev/record: '{"seen":{"w":"0"},"renewal":"ResumeJob","command":"741be667-63cd-4120-9288-8fcb6ee37d88"}'
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: retried
  namespace: default
  uid: 36263aae-0aa0-4437-b038-1ece32dc95e6
  resourceVersion: '361'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:12Z'
spec:
  queue: default
  maxRetry: 3
  tasks:
  - name: w
    replicas: 2
    template:
      metadata:
        annotations:
          lahar.dev/run-for: 1h
      spec:
        containers:
        - name: main
          image: work
          resources:
            limits:
              cpu: '1'
        restartPolicy: Never
        terminationGracePeriodSeconds: 1
  policies:
  - action: RestartPod
    events:
    - PodFailed
    - PodEvicted
status:
  state:
    phase: Running
    lastTransitionTime: '2026-12-25T19:18:16.960302Z'
  minAvailable: 2
  pending: 0
  running: 2
  failed: 0
  retryCount: 1
  runningDuration: 5s
  taskStatusCount:
    w:
      phase:
        Running: 2
  conditions:
  - status: Restarting
    lastTransitionTime: '2026-12-25T19:18:16.255428Z'
  - status: Pending
    lastTransitionTime: '2026-12-25T19:18:16.565728Z'
  - status: Running
    lastTransitionTime: '2026-12-25T19:18:16.960302Z'
  controlledResources:
    lahar.dev/record: '{"seen":{"w":"0-1"},"restart":{"task":"w","pods":"0","retry":1}}'
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: suspended
  namespace: default
  uid: d846b4bd-e126-4cb2-a4f5-ccc60cf2e94f
  resourceVersion: '392'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:12Z'
spec:
  queue: default
  maxRetry: 3
  tasks:
  - name: w
    replicas: 2
    template:
      metadata:
        annotations:
          lahar.dev/run-for: 1h
      spec:
        containers:
        - name: main
          image: work
          resources:
            limits:
              cpu: '1'
        restartPolicy: Never
        terminationGracePeriodSeconds: 1
status:
  state:
    phase: Aborted
    reason: AbortJob
    lastTransitionTime: '2026-12-25T19:18:22.039829Z'
  minAvailable: 2
  pending: 0
  running: 0
  succeeded: 1
  version: 1
  runningDuration: 10s
  taskStatusCount:
    w:
      phase:
        Succeeded: 1
  conditions:
  - status: Pending
    lastTransitionTime: '2026-12-25T19:18:12.570014Z'
  - status: Running
    lastTransitionTime: '2026-12-25T19:18:15.252125Z'
  - status: Aborting
    lastTransitionTime: '2026-12-25T19:18:21.569042Z'
  - status: Aborted
    lastTransitionTime: '2026-12-25T19:18:22.039829Z'
  controlledResources:
    lahar.dev/record: '{"succeeded":{"w":"0"},"command":"0b783864-b472-4122-9a94-f11d09674716"}'
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: timed
  namespace: default
  uid: e1165112-5e1a-4eb3-9c30-fc6beb529617
  resourceVersion: '350'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:12Z'
spec:
  queue: default
  maxRetry: 3
  tasks:
  - name: w
    replicas: 2
    template:
      metadata:
        annotations:
          lahar.dev/run-for: 1h
      spec:
        containers:
        - name: main
          image: work
          resources:
            limits:
              cpu: '1'
        restartPolicy: Never
        terminationGracePeriodSeconds: 1
  policies:
  - action: RestartPod
    event: PodFailed
    timeout: 30m
status:
  state:
    phase: Running
    lastTransitionTime: '2026-12-25T19:18:15.181088Z'
  minAvailable: 2
  pending: 0
  running: 1
  failed: 1
  runningDuration: 5s
  taskStatusCount:
    w:
      phase:
        Failed: 1
        Running: 1
  conditions:
  - status: Pending
    lastTransitionTime: '2026-12-25T19:18:12.570014Z'
  - status: Running
    lastTransitionTime: '2026-12-25T19:18:15.181088Z'
  controlledResources:
    lahar.dev/record: '{"seen":{"w":"0-1"},"timers":[{"task":"w","event":"PodFailed","action":"RestartPod","due":1798228097,"pods":"0"}]}'
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: waiting
  namespace: default
  uid: 3387a488-01cc-4b7f-8c53-381ca1cfdbbd
  resourceVersion: '414'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:22Z'
spec:
  queue: default
  maxRetry: 3
  tasks:
  - name: w
    replicas: 1
    template:
      metadata:
        annotations:
          lahar.dev/run-for: 1h
      spec:
        containers:
        - name: main
          image: work
          resources:
            limits:
              cpu: '12'
        restartPolicy: Never
status:
  state:
    phase: Pending
    lastTransitionTime: '2026-12-25T19:18:22.806229Z'
  minAvailable: 1
  runningDuration: 1s
  conditions:
  - status: Pending
    lastTransitionTime: '2026-12-25T19:18:22.806229Z'
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: partial-a8243fd2-8fdf-4604-83c2-9435b6b3a13d
  namespace: default
  uid: d5943864-faa0-48d8-96e3-8f3fd26e7739
  resourceVersion: '383'
  generation: 8
  creationTimestamp: '2026-12-25T19:18:12Z'
  ownerReferences:
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    name: partial
    uid: a8243fd2-8fdf-4604-83c2-9435b6b3a13d
    controller: true
    blockOwnerDeletion: true
spec:
  minMember: 1
  minTaskMember:
    w: 1
  minResources:
    count/pods: '1'
    cpu: '1'
    limits.cpu: '1'
    pods: '1'
    requests.cpu: '1'
  queue: default
status:
  phase: Running
  conditions:
  - type: Scheduled
    status: 'True'
    reason: tasks in gang are ready to be scheduled
    lastTransitionTime: '2026-12-25T19:18:13Z'
  running: 1
  succeeded: 0
  failed: 0
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: resumed-fe6e24c8-bc75-4eb8-ba73-f1f80e0e6d39
  namespace: default
  uid: 4ef678bd-c0ac-4f25-8330-0c295b1ea975
  resourceVersion: '411'
  generation: 4
  creationTimestamp: '2026-12-25T19:18:22Z'
  ownerReferences:
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    name: resumed
    uid: fe6e24c8-bc75-4eb8-ba73-f1f80e0e6d39
    controller: true
    blockOwnerDeletion: true
spec:
  minMember: 1
  minTaskMember:
    w: 1
  minResources:
    count/pods: '1'
    cpu: '1'
    limits.cpu: '1'
    pods: '1'
    requests.cpu: '1'
  queue: default
status:
  phase: Running
  conditions:
  - type: Scheduled
    status: 'True'
    reason: tasks in gang are ready to be scheduled
    lastTransitionTime: '2026-12-25T19:18:22Z'
  running: 1
  succeeded: 0
  failed: 0
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: retried-36263aae-0aa0-4437-b038-1ece32dc95e6
  namespace: default
  uid: 0498d15a-464f-40fd-9365-bdd815fa709b
  resourceVersion: '362'
  generation: 9
  creationTimestamp: '2026-12-25T19:18:12Z'
  ownerReferences:
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    name: retried
    uid: 36263aae-0aa0-4437-b038-1ece32dc95e6
    controller: true
    blockOwnerDeletion: true
spec:
  minMember: 2
  minTaskMember:
    w: 2
  minResources:
    count/pods: '2'
    cpu: '2'
    limits.cpu: '2'
    pods: '2'
    requests.cpu: '2'
  queue: default
status:
  phase: Running
  conditions:
  - type: Scheduled
    status: 'True'
    reason: tasks in gang are ready to be scheduled
    lastTransitionTime: '2026-12-25T19:18:13Z'
  running: 2
  succeeded: 0
  failed: 0
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: timed-e1165112-5e1a-4eb3-9c30-fc6beb529617
  namespace: default
  uid: 812034dc-3815-4933-8dbc-1f822e14220f
  resourceVersion: '343'
  generation: 6
  creationTimestamp: '2026-12-25T19:18:13Z'
  ownerReferences:
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    name: timed
    uid: e1165112-5e1a-4eb3-9c30-fc6beb529617
    controller: true
    blockOwnerDeletion: true
spec:
  minMember: 2
  minTaskMember:
    w: 2
  minResources:
    count/pods: '2'
    cpu: '2'
    limits.cpu: '2'
    pods: '2'
    requests.cpu: '2'
  queue: default
status:
  phase: Unknown
  conditions:
  - type: Scheduled
    status: 'True'
    reason: tasks in gang are ready to be scheduled
    lastTransitionTime: '2026-12-25T19:18:13Z'
  running: 1
  succeeded: 0
  failed: 1
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: waiting-3387a488-01cc-4b7f-8c53-381ca1cfdbbd
  namespace: default
  uid: 7dff64a1-dfb9-4f79-ac9c-b712cf6ac4e5
  resourceVersion: '415'
  generation: 2
  creationTimestamp: '2026-12-25T19:18:22Z'
  ownerReferences:
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    name: waiting
    uid: 3387a488-01cc-4b7f-8c53-381ca1cfdbbd
    controller: true
    blockOwnerDeletion: true
spec:
  minMember: 1
  minTaskMember:
    w: 1
  minResources:
    count/pods: '1'
    cpu: '12'
    limits.cpu: '12'
    pods: '1'
    requests.cpu: '12'
  queue: default
status:
  phase: Pending
  conditions:
  - type: Unschedulable
    status: 'True'
    reason: NotEnoughResources
    lastTransitionTime: '2026-12-25T19:18:22Z'
  running: 0
  succeeded: 0
  failed: 0
---
apiVersion: v1
kind: Pod
metadata:
  name: partial-w-1
  namespace: default
  uid: 76f2cf42-0d6a-4d44-9cd4-1d0039c26b3d
  resourceVersion: '301'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:13Z'
  labels:
    volcano.sh/job-name: partial
    volcano.sh/job-namespace: default
    volcano.sh/queue-name: default
    volcano.sh/task-index: '1'
    volcano.sh/task-spec: w
  annotations:
    lahar.dev/run-for: 1h
    scheduling.k8s.io/group-name: partial-a8243fd2-8fdf-4604-83c2-9435b6b3a13d
    volcano.sh/job-name: partial
    volcano.sh/job-retry-count: '0'
    volcano.sh/job-version: '0'
    volcano.sh/queue-name: default
    volcano.sh/task-index: '1'
    volcano.sh/task-spec: w
    volcano.sh/template-uid: partial-w
  ownerReferences:
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    name: partial
    uid: a8243fd2-8fdf-4604-83c2-9435b6b3a13d
    controller: true
    blockOwnerDeletion: true
spec:
  containers:
  - name: main
    image: work
    resources:
      requests:
        cpu: '1'
      limits:
        cpu: '1'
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
  volumes:
  - name: partial-svc
  priority: 0
  preemptionPolicy: PreemptLowerPriority
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
status:
  phase: Running
  startTime: '2026-12-25T19:18:13Z'
  conditions:
  - type: Initialized
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: ContainersReady
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: Ready
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: PodScheduled
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  containerStatuses:
  - name: main
    ready: true
    restartCount: 0
    state: {}
---
apiVersion: v1
kind: Pod
metadata:
  name: resumed-w-0
  namespace: default
  uid: e1f1ce3b-2bc3-4dcb-b3b2-cabb308146f5
  resourceVersion: '404'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:22Z'
  labels:
    volcano.sh/job-name: resumed
    volcano.sh/job-namespace: default
    volcano.sh/queue-name: default
    volcano.sh/task-index: '0'
    volcano.sh/task-spec: w
  annotations:
    lahar.dev/run-for: 1h
    scheduling.k8s.io/group-name: resumed-fe6e24c8-bc75-4eb8-ba73-f1f80e0e6d39
    volcano.sh/job-name: resumed
    volcano.sh/job-retry-count: '1'
    volcano.sh/job-version: '2'
    volcano.sh/queue-name: default
    volcano.sh/task-index: '0'
    volcano.sh/task-spec: w
    volcano.sh/template-uid: resumed-w
  ownerReferences:
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    name: resumed
    uid: fe6e24c8-bc75-4eb8-ba73-f1f80e0e6d39
    controller: true
    blockOwnerDeletion: true
spec:
  containers:
  - name: main
    image: work
    resources:
      requests:
        cpu: '1'
      limits:
        cpu: '1'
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
  priority: 0
  preemptionPolicy: PreemptLowerPriority
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
status:
  phase: Running
  startTime: '2026-12-25T19:18:22Z'
  conditions:
  - type: Initialized
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:22Z'
  - type: ContainersReady
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:22Z'
  - type: Ready
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:22Z'
  - type: PodScheduled
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:22Z'
  containerStatuses:
  - name: main
    ready: true
    restartCount: 0
    state: {}
---
apiVersion: v1
kind: Pod
metadata:
  name: retried-w-0
  namespace: default
  uid: 566bea2b-3a36-47d0-a760-2b39418239ad
  resourceVersion: '359'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:16Z'
  labels:
    volcano.sh/job-name: retried
    volcano.sh/job-namespace: default
    volcano.sh/queue-name: default
    volcano.sh/task-index: '0'
    volcano.sh/task-spec: w
  annotations:
    lahar.dev/run-for: 1h
    scheduling.k8s.io/group-name: retried-36263aae-0aa0-4437-b038-1ece32dc95e6
    volcano.sh/job-name: retried
    volcano.sh/job-retry-count: '1'
    volcano.sh/job-version: '0'
    volcano.sh/queue-name: default
    volcano.sh/task-index: '0'
    volcano.sh/task-spec: w
    volcano.sh/template-uid: retried-w
  ownerReferences:
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    name: retried
    uid: 36263aae-0aa0-4437-b038-1ece32dc95e6
    controller: true
    blockOwnerDeletion: true
spec:
  containers:
  - name: main
    image: work
    resources:
      requests:
        cpu: '1'
      limits:
        cpu: '1'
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
  priority: 0
  preemptionPolicy: PreemptLowerPriority
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
status:
  phase: Running
  startTime: '2026-12-25T19:18:16Z'
  conditions:
  - type: Initialized
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:16Z'
  - type: ContainersReady
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:16Z'
  - type: Ready
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:16Z'
  - type: PodScheduled
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:16Z'
  containerStatuses:
  - name: main
    ready: true
    restartCount: 0
    state: {}
---
apiVersion: v1
kind: Pod
metadata:
  name: retried-w-1
  namespace: default
  uid: 206c5f07-a51f-4fe8-97f3-d0542b8efc3a
  resourceVersion: '310'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:13Z'
  labels:
    volcano.sh/job-name: retried
    volcano.sh/job-namespace: default
    volcano.sh/queue-name: default
    volcano.sh/task-index: '1'
    volcano.sh/task-spec: w
  annotations:
    lahar.dev/run-for: 1h
    scheduling.k8s.io/group-name: retried-36263aae-0aa0-4437-b038-1ece32dc95e6
    volcano.sh/job-name: retried
    volcano.sh/job-retry-count: '0'
    volcano.sh/job-version: '0'
    volcano.sh/queue-name: default
    volcano.sh/task-index: '1'
    volcano.sh/task-spec: w
    volcano.sh/template-uid: retried-w
  ownerReferences:
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    name: retried
    uid: 36263aae-0aa0-4437-b038-1ece32dc95e6
    controller: true
    blockOwnerDeletion: true
spec:
  containers:
  - name: main
    image: work
    resources:
      requests:
        cpu: '1'
      limits:
        cpu: '1'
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
  priority: 0
  preemptionPolicy: PreemptLowerPriority
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
status:
  phase: Running
  startTime: '2026-12-25T19:18:13Z'
  conditions:
  - type: Initialized
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: ContainersReady
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: Ready
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: PodScheduled
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  containerStatuses:
  - name: main
    ready: true
    restartCount: 0
    state: {}
---
apiVersion: v1
kind: Pod
metadata:
  name: suspended-w-0
  namespace: default
  uid: 8b01ce1a-cdbd-4271-8163-5e93e8139b51
  resourceVersion: '339'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:13Z'
  labels:
    volcano.sh/job-name: suspended
    volcano.sh/job-namespace: default
    volcano.sh/queue-name: default
    volcano.sh/task-index: '0'
    volcano.sh/task-spec: w
  annotations:
    lahar.dev/run-for: 1h
    scheduling.k8s.io/group-name: suspended-d846b4bd-e126-4cb2-a4f5-ccc60cf2e94f
    volcano.sh/job-name: suspended
    volcano.sh/job-retry-count: '0'
    volcano.sh/job-version: '0'
    volcano.sh/queue-name: default
    volcano.sh/task-index: '0'
    volcano.sh/task-spec: w
    volcano.sh/template-uid: suspended-w
  ownerReferences:
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    name: suspended
    uid: d846b4bd-e126-4cb2-a4f5-ccc60cf2e94f
    controller: true
    blockOwnerDeletion: true
spec:
  containers:
  - name: main
    image: work
    resources:
      requests:
        cpu: '1'
      limits:
        cpu: '1'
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
  priority: 0
  preemptionPolicy: PreemptLowerPriority
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
status:
  phase: Succeeded
  startTime: '2026-12-25T19:18:13Z'
  conditions:
  - type: Initialized
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: ContainersReady
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: Ready
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: PodScheduled
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  containerStatuses:
  - name: main
    ready: false
    restartCount: 0
    state:
      terminated:
        exitCode: 0
---
apiVersion: v1
kind: Pod
metadata:
  name: timed-w-0
  namespace: default
  uid: acb279b1-b429-4215-906c-c5bac65c99f3
  resourceVersion: '336'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:13Z'
  labels:
    volcano.sh/job-name: timed
    volcano.sh/job-namespace: default
    volcano.sh/queue-name: default
    volcano.sh/task-index: '0'
    volcano.sh/task-spec: w
  annotations:
    lahar.dev/run-for: 1h
    scheduling.k8s.io/group-name: timed-e1165112-5e1a-4eb3-9c30-fc6beb529617
    volcano.sh/job-name: timed
    volcano.sh/job-retry-count: '0'
    volcano.sh/job-version: '0'
    volcano.sh/queue-name: default
    volcano.sh/task-index: '0'
    volcano.sh/task-spec: w
    volcano.sh/template-uid: timed-w
  ownerReferences:
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    name: timed
    uid: e1165112-5e1a-4eb3-9c30-fc6beb529617
    controller: true
    blockOwnerDeletion: true
spec:
  containers:
  - name: main
    image: work
    resources:
      requests:
        cpu: '1'
      limits:
        cpu: '1'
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
  priority: 0
  preemptionPolicy: PreemptLowerPriority
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
status:
  phase: Failed
  startTime: '2026-12-25T19:18:13Z'
  conditions:
  - type: Initialized
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: ContainersReady
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: Ready
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: PodScheduled
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  containerStatuses:
  - name: main
    ready: false
    restartCount: 0
    state:
      terminated:
        exitCode: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: timed-w-1
  namespace: default
  uid: 4bdbe02e-a736-4cd4-af42-0e042e28f230
  resourceVersion: '309'
  generation: 1
  creationTimestamp: '2026-12-25T19:18:13Z'
  labels:
    volcano.sh/job-name: timed
    volcano.sh/job-namespace: default
    volcano.sh/queue-name: default
    volcano.sh/task-index: '1'
    volcano.sh/task-spec: w
  annotations:
    lahar.dev/run-for: 1h
    scheduling.k8s.io/group-name: timed-e1165112-5e1a-4eb3-9c30-fc6beb529617
    volcano.sh/job-name: timed
    volcano.sh/job-retry-count: '0'
    volcano.sh/job-version: '0'
    volcano.sh/queue-name: default
    volcano.sh/task-index: '1'
    volcano.sh/task-spec: w
    volcano.sh/template-uid: timed-w
  ownerReferences:
  - apiVersion: batch.volcano.sh/v1alpha1
    kind: Job
    name: timed
    uid: e1165112-5e1a-4eb3-9c30-fc6beb529617
    controller: true
    blockOwnerDeletion: true
spec:
  containers:
  - name: main
    image: work
    resources:
      requests:
        cpu: '1'
      limits:
        cpu: '1'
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
  priority: 0
  preemptionPolicy: PreemptLowerPriority
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
status:
  phase: Running
  startTime: '2026-12-25T19:18:13Z'
  conditions:
  - type: Initialized
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: ContainersReady
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: Ready
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  - type: PodScheduled
    status: 'True'
    lastTransitionTime: '2026-12-25T19:18:13Z'
  containerStatuses:
  - name: main
    ready: true
    restartCount: 0
    state: {}
