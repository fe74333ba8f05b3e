{{- if .Values.createDashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "lahar.name" . }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "lahar.labels" . | nindent 4 }}
    # Grafana's sidecar loads the ConfigMaps that have this label.
    grafana_dashboard: "1"
data:
  lahar.json: {{ .Files.Get "dashboard.json" | quote }}
{{- end }}
