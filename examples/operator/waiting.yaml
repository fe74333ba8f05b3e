# Two gangs that would take their queues above their shares.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: finetune
  annotations: {lahar.dev/time-limit: 2h}
spec:
  queue: llm
  tasks:
  - name: worker
    replicas: 2
    template:
      spec:
        restartPolicy: Never
        terminationGracePeriodSeconds: 1
        containers:
        - name: main
          image: example.com/train
          resources: {limits: {nvidia.com/gpu: "8"}}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: detect
  annotations: {lahar.dev/time-limit: 2h}
spec:
  queue: vision
  tasks:
  - name: worker
    replicas: 2
    template:
      spec:
        restartPolicy: Never
        terminationGracePeriodSeconds: 1
        containers:
        - name: main
          image: example.com/train
          resources: {limits: {nvidia.com/gpu: "8"}}
