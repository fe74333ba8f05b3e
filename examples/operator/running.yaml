# Two gangs that fill a rack each.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: pretrain
  annotations: {lahar.dev/time-limit: 72h}
spec:
  queue: llm
  networkTopology: {mode: hard, highestTierName: rack}
  tasks:
  - name: worker
    replicas: 4
    template:
      spec:
        restartPolicy: Never
        terminationGracePeriodSeconds: 1
        nodeSelector: {example.com/model: H100}
        containers:
        - name: main
          image: example.com/train
          resources: {limits: {nvidia.com/gpu: "8"}}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: segment
  annotations: {lahar.dev/time-limit: 6h}
spec:
  queue: vision
  networkTopology: {mode: hard, highestTierName: rack}
  tasks:
  - name: worker
    replicas: 4
    template:
      spec:
        restartPolicy: Never
        terminationGracePeriodSeconds: 1
        nodeSelector: {example.com/model: A100}
        containers:
        - name: main
          image: example.com/train
          resources: {limits: {nvidia.com/gpu: "8"}}
