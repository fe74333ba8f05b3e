{{- /* Without the controllers, nothing would take their finalizer off a Job's pods. */}}
{{- $name := printf "%s-untrack" (include "lahar.name" .) }}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (include "lahar.name" .) }}
{{- /* The value is unset, not false, after `helm upgrade --reuse-values` from a chart that lacks it. */}}
{{- if and (dig "untrackHook" true .Values.AsMap) (or .Values.controllers.enabled (contains "--controllers=true" (toJson $live.spec))) }}
{{- $hook := dict "helm.sh/hook" (ternary "post-delete" "post-upgrade" .Values.controllers.enabled) "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
  annotations: {{ toJson $hook }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
  annotations: {{ toJson $hook }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
  annotations: {{ toJson $hook }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  template:
    metadata:
      labels: {{ toJson .Values.podLabels }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "lahar.podSpec" . | nindent 6 }}
      containers:
        - name: untrack
          {{- include "lahar.container" . | nindent 10 }}
          # An uninstall takes the leader's rights at once. An upgrade takes only its Lease.
          args: [pod, untrack{{ if not .Values.controllers.enabled }}, --after=15s{{ end }}]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
{{- end }}
