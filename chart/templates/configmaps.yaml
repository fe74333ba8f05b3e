{{- range $part, $values := dict "scheduler" .Values.scheduler "controller" .Values.controllers }}
{{- if and $values.enabled $.Values.createConfigMaps }}
{{- if or $values.config (not (lookup "v1" "ConfigMap" $.Release.Namespace $values.configMap)) }}
{{- $file := printf "volcano-%s.conf" $part }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $values.configMap | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "lahar.labels" $ | nindent 4 }}
  annotations:
    # Once it exists it is the operator's, and outlasts upgrades and the release.
    helm.sh/resource-policy: keep
data: {{- dict $file ($values.config | default ($.Files.Get $file)) | toYaml | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
