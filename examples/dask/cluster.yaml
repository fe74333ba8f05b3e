# A Dask cluster for `lahar tune --dask`. See docs/tune.md.
apiVersion: v1
kind: Namespace
metadata: {name: lahar-tune}
---
# Dask runs whatever it is sent, so only its own pods and `kubectl port-forward` may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: dask, namespace: lahar-tune}
spec:
  podSelector: {}
  ingress:
  - from: [{podSelector: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: scheduler, namespace: lahar-tune}
spec:
  selector: {app: dask-scheduler}
  ports: [{port: 8786}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: scheduler, namespace: lahar-tune}
spec:
  selector:
    matchLabels: {app: dask-scheduler}
  template:
    metadata:
      labels: {app: dask-scheduler}
    spec:
      automountServiceAccountToken: false
      containers:
      - name: scheduler
        image: registry.example.com/lahar-dask
        args: [scheduler, --port=8786, --no-dashboard]
        readinessProbe:
          tcpSocket: {port: 8786}
        resources:
          requests: {cpu: 500m, memory: 2Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: workers, namespace: lahar-tune}
spec:
  replicas: 16
  selector:
    matchLabels: {app: dask-worker}
  template:
    metadata:
      labels: {app: dask-worker}
    spec:
      automountServiceAccountToken: false
      containers:
      - name: worker
        image: registry.example.com/lahar-dask
        # Each thread carries out one run, on one core.
        args: [worker, "tcp://scheduler:8786", --nthreads=1, --no-dashboard]
        resources:
          requests: {cpu: "1", memory: 4Gi}
          limits: {memory: 4Gi}
