apiVersion: v1
kind: Service
metadata:
  name: {{ include "lahar.name" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
    prometheus.io/path: /metrics
spec:
  clusterIP: None
  selector: {{- include "lahar.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
