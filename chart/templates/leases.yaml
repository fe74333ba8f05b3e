{{- /* Declared so that they go when the release does. One that exists, as Volcano's may, is left alone. */}}
{{- if or .Values.scheduler.enabled .Values.controllers.enabled }}
{{- range include "lahar.leases" . | splitList " " }}
{{- if include "lahar.mayOwn" (list $ (lookup "coordination.k8s.io/v1" "Lease" $.Release.Namespace .)) }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ quote . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "lahar.labels" $ | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
