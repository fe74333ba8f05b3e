# An elastic Job whose pods each have an ephemeral claim grows to its full size, and fills every node.
# until: 60s
# expect: running('sweep') == 60
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: scratch}
provisioner: csi.example.com
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: Node
metadata: {name: n0}
status: {allocatable: {cpu: "15", memory: 64Gi, pods: "15"}}
---
apiVersion: v1
kind: Node
metadata: {name: n1}
status: {allocatable: {cpu: "15", memory: 64Gi, pods: "15"}}
---
apiVersion: v1
kind: Node
metadata: {name: n2}
status: {allocatable: {cpu: "15", memory: 64Gi, pods: "15"}}
---
apiVersion: v1
kind: Node
metadata: {name: n3}
status: {allocatable: {cpu: "15", memory: 64Gi, pods: "15"}}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: sweep}
spec:
  schedulerName: volcano
  minAvailable: 1
  tasks:
  - name: w
    replicas: 60
    template:
      spec:
        restartPolicy: Never
        volumes:
        - name: scratch
          ephemeral:
            volumeClaimTemplate:
              spec: {storageClassName: scratch, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
        containers:
        - {name: main, image: busybox, resources: {requests: {cpu: "1"}}}
