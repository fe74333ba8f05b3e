{{- /* It needs nothing else of the chart, so that it can be applied alone, beside Volcano. */}}
{{- /* Its values are unset after `helm upgrade --reuse-values` from a chart that lacks them. */}}
{{- $values := .Values.recorder | default dict }}
{{- if $values.enabled }}
{{- $name := printf "%s-recorder" (include "lahar.name" . | trunc 54 | trimSuffix "-") }}
{{- $namespace := .Release.Namespace }}
{{- /* Another name, or Lahar's Services and its disruption budget would select this pod too. */}}
{{- $selector := dict "app.kubernetes.io/name" "lahar-recorder" "app.kubernetes.io/instance" .Release.Name }}
{{- $labels := merge (dict) $selector (include "lahar.labels" . | fromYaml) }}
{{- $secret := dig "databaseSecret" "name" "" $values }}
{{- $claim := dig "volume" "existingClaim" "" $values }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{ toJson $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [batch, batch.volcano.sh], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, queues], verbs: [list, watch]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates]
    verbs: [list, watch]
  # Its uid tells one cluster from another.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{ toJson $labels }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote .Values.scheduler.configMap }}]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{ toJson $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $namespace | quote }}}
{{- if not (or $secret $claim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{ toJson $labels }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with dig "volume" "storageClassName" "" $values }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ dig "volume" "size" "10Gi" $values | quote }}}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{ toJson $labels }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
    prometheus.io/path: /metrics
spec:
  clusterIP: None
  selector: {{ toJson $selector }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  replicas: 1
  # The new pod resumes the watches where the old one stopped, and needs its volume.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (dict) $labels .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}
      {{- /* The volume must be writable by the pod's group. */}}
      {{- $security := deepCopy (.Values.podSecurityContext | default dict) }}
      {{- with $security.runAsGroup }}{{ $_ := merge $security (dict "fsGroup" .) }}{{ end }}
      {{- $pod := set (pick .Values.AsMap "image" "nodeSelector" "tolerations") "podSecurityContext" $security }}
      {{- include "lahar.podSpec" (dict "Values" $pod) | nindent 6 }}
      containers:
        - name: recorder
          {{- include "lahar.container" . | nindent 10 }}
          args:
            - record
            - --listen-address=:8080
            - {{ print "--scheduler-configmap=" $namespace "/" .Values.scheduler.configMap | quote }}
            {{- with $values.keep }}
            - {{ print "--keep=" . | quote }}
            {{- end }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: LAHAR_DATABASE
              {{- if $secret }}
              valueFrom:
                secretKeyRef:
                  name: {{ quote $secret }}
                  key: {{ dig "databaseSecret" "key" "url" $values | quote }}
              {{- else }}
              value: /data/history.db
              {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 12
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          resources: {{ $values.resources | default dict | toJson }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if not $secret }}
            - {name: data, mountPath: /data}
            {{- end }}
      volumes:
        # SQLite sorts there.
        - {name: tmp, emptyDir: {}}
        {{- if not $secret }}
        - name: data
          persistentVolumeClaim: {claimName: {{ $claim | default $name | quote }}}
        {{- end }}
{{- end }}
