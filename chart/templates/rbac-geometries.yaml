{{- if and .Values.scheduler.enabled .Values.scheduler.geometriesConfigMap }}
{{- $name := include "lahar.name" . }}
{{- $place := splitList "/" .Values.scheduler.geometriesConfigMap }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-geometries
  namespace: {{ first $place | quote }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ last $place | quote }}]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-geometries
  namespace: {{ first $place | quote }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-geometries}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
