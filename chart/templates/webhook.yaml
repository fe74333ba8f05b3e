{{- if .Values.webhook.enabled }}
{{- $name := printf "%s-webhook" (include "lahar.name" .) }}
{{- $batch := "batch.volcano.sh/v1alpha1" }}
{{- $scheduling := "scheduling.volcano.sh/v1beta1" }}
{{- $flow := "flow.volcano.sh/v1alpha1" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
spec:
  selector: {{- include "lahar.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
# Lahar puts the certificate here. It is declared so that it goes when the release does.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
webhooks:
{{ include "lahar.webhook" (list . "jobs" $batch "mutate" "CREATE, UPDATE") }}
{{ include "lahar.webhook" (list . "queues" $scheduling "mutate" "CREATE") }}
{{ include "lahar.webhook" (list . "cronjobs" $batch "mutate" "CREATE, UPDATE") }}
{{ include "lahar.webhook" (list . "jobflows" $flow "mutate" "CREATE, UPDATE") }}
{{- if semverCompare ">=1.28-0" .Capabilities.KubeVersion.Version }}
{{ include "lahar.webhook" (list . "podgroups" $scheduling "mutate" "CREATE, UPDATE") }}
  matchConditions:
    - name: not-by-lahar
      expression: {{ printf "request.userInfo.username != 'system:serviceaccount:%s:%s'" .Release.Namespace (include "lahar.name" .) | quote }}
    - name: new-or-another-user
      expression: >-
        oldObject == null || object.metadata.?annotations[?'lahar.dev/user']
        != oldObject.metadata.?annotations[?'lahar.dev/user']
{{- else }}
{{ include "lahar.webhook" (list . "podgroups" $scheduling "mutate" "CREATE") }}
{{- end }}
{{- with .Values.webhook }}
{{- if or .resourceGroups .queueAllocationGate .namespaceQueues }}
{{ include "lahar.webhook" (list $ "pods" "/v1" "mutate" "CREATE") }}
  # Lahar's own pods must start while no replica answers, in whatever namespace they are.
  objectSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: NotIn, values: [lahar]}
  {{- if and (not .resourceGroups) (semverCompare ">=1.28-0" $.Capabilities.KubeVersion.Version) }}
  matchConditions:
    - name: for-lahar
      expression: {{ printf "object.spec.schedulerName in %s" (toJson $.Values.schedulerNames) | quote }}
  {{- end }}
{{- end }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
webhooks:
{{ include "lahar.webhook" (list . "jobs" $batch "validate" "CREATE, UPDATE") }}
{{ include "lahar.webhook" (list . "cronjobs" $batch "validate" "CREATE, UPDATE") }}
{{ include "lahar.webhook" (list . "queues" $scheduling "validate" "CREATE, UPDATE, DELETE") }}
{{- /* A PodGroup's status is written by updating it, which must not wait on a webhook. */}}
{{ include "lahar.webhook" (list . "podgroups" $scheduling "validate" "CREATE") }}
{{ include "lahar.webhook" (list . "hypernodes" "topology.volcano.sh/v1alpha1" "validate" "CREATE, UPDATE") }}
{{ include "lahar.webhook" (list . "jobflows" $flow "validate" "CREATE, UPDATE") }}
{{ include "lahar.webhook" (list . "jobtemplates" $flow "validate" "CREATE, UPDATE") }}
{{ include "lahar.webhook" (list . "reservations" "lahar.dev/v1alpha1" "validate" "CREATE, UPDATE") }}
{{- end }}
