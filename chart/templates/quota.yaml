{{- if hasPrefix "system-" .Values.priorityClassName }}
# GKE admits a pod of a system class only where a ResourceQuota names that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "lahar.name" . }}-critical-pods
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
spec:
  # No real limit, as it also counts the namespace's other pods of the class.
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
