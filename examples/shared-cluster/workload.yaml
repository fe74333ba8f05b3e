# One working day. `submit-at` and `run-for` direct the simulation; `time-limit` is what a user
# declares to the scheduler, here as on a real cluster.
apiVersion: apps/v1
kind: Deployment
metadata: {name: chat-api}
spec:
  replicas: 4
  selector: {matchLabels: {app: chat-api}}
  template:
    metadata:
      labels: {app: chat-api}
      annotations: {scheduling.volcano.sh/queue-name: serving}
    spec:
      schedulerName: volcano
      containers:
      - name: main
        image: registry.example.com/serving/chat
        resources:
          limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "2"}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: finetune
  annotations: {lahar.dev/time-limit: 4h}
spec:
  queue: language
  minAvailable: 2
  tasks:
  - name: worker
    replicas: 2
    template:
      metadata:
        annotations: {lahar.dev/run-for: 3h}
      spec:
        restartPolicy: Never
        containers:
        - name: main
          image: registry.example.com/language/train
          resources:
            limits: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: detector
  annotations: {lahar.dev/time-limit: 10h}
spec:
  queue: vision
  minAvailable: 3
  tasks:
  - name: worker
    replicas: 3
    template:
      metadata:
        annotations: {lahar.dev/run-for: 9h}
      spec:
        restartPolicy: Never
        containers:
        - name: main
          image: registry.example.com/vision/train
          resources:
            limits: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
# Finds only two nodes free, and holds them until finetune ends.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: pretrain
  annotations: {lahar.dev/submit-at: 30m, lahar.dev/time-limit: 6h}
spec:
  queue: language
  priorityClassName: flagship
  minAvailable: 4
  tasks:
  - name: worker
    replicas: 4
    template:
      metadata:
        annotations: {lahar.dev/run-for: 5h}
      spec:
        restartPolicy: Never
        containers:
        - name: main
          image: registry.example.com/language/train
          resources:
            limits: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
# Will be gone before pretrain can start, so it runs in the held room.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: evaluate
  annotations: {lahar.dev/submit-at: 45m, lahar.dev/time-limit: 1h}
spec:
  queue: language
  minAvailable: 1
  tasks:
  - name: worker
    replicas: 1
    template:
      metadata:
        annotations: {lahar.dev/run-for: 50m}
      spec:
        restartPolicy: Never
        containers:
        - name: main
          image: registry.example.com/language/train
          resources:
            limits: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
# Would fit as well, but would delay pretrain, so it waits.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: ablation
  annotations: {lahar.dev/submit-at: 1h, lahar.dev/time-limit: 5h}
spec:
  queue: language
  minAvailable: 1
  tasks:
  - name: worker
    replicas: 1
    template:
      metadata:
        annotations: {lahar.dev/run-for: 4h}
      spec:
        restartPolicy: Never
        containers:
        - name: main
          image: registry.example.com/language/train
          resources:
            limits: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
# Elastic: it borrows whatever is idle, and shrinks when the owner returns.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: sweep
  annotations: {lahar.dev/submit-at: 8h30m, lahar.dev/time-limit: 4h}
spec:
  queue: vision
  minAvailable: 1
  tasks:
  - name: worker
    replicas: 6
    minAvailable: 1
    template:
      metadata:
        annotations: {lahar.dev/run-for: 3h}
      spec:
        restartPolicy: Never
        containers:
        - name: main
          image: registry.example.com/vision/train
          resources:
            limits: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
# Takes back the share of its team.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: distill
  annotations: {lahar.dev/submit-at: 10h, lahar.dev/time-limit: 3h}
spec:
  queue: language
  minAvailable: 3
  tasks:
  - name: worker
    replicas: 3
    template:
      metadata:
        annotations: {lahar.dev/run-for: 2h}
      spec:
        restartPolicy: Never
        containers:
        - name: main
          image: registry.example.com/language/train
          resources:
            limits: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
---
# Asks for more GPUs in one pod than any node has. It says so, and holds nothing.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: too-wide
  annotations: {lahar.dev/submit-at: 2h, lahar.dev/time-limit: 2h}
spec:
  queue: vision
  minAvailable: 1
  tasks:
  - name: worker
    replicas: 1
    template:
      metadata:
        annotations: {lahar.dev/run-for: 1h}
      spec:
        restartPolicy: Never
        containers:
        - name: main
          image: registry.example.com/vision/train
          resources:
            limits: {cpu: "80", memory: 640Gi, nvidia.com/gpu: "10"}
