{{/* Nothing here shares a name with Volcano's objects, even if the release is called volcano. */}}
{{- define "lahar.name" -}}
{{- if contains "lahar" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name | trunc 47 | trimSuffix "-" }}-lahar{{ end -}}
{{- end }}

{{/* Volcano's own names, so that Lahar stands by for as long as a Volcano holds the Lease. */}}
{{- define "lahar.lease" -}}
{{- ternary (first .Values.schedulerNames) "vc-controller-manager" .Values.scheduler.enabled -}}
{{- end }}

{{/* Every Lease that the leader holds, separated by spaces. */}}
{{- define "lahar.leases" -}}
{{- list (include "lahar.lease" .) (ternary "vc-controller-manager" "" .Values.controllers.enabled) | compact | uniq | join " " -}}
{{- end }}

{{/* Takes the root context and the result of a lookup. Not empty if the object is absent or ours. */}}
{{- define "lahar.mayOwn" -}}
{{- $live := index . 1 }}
{{- $marks := pick (dig "metadata" "labels" dict $live) "app.kubernetes.io/name" "app.kubernetes.io/instance" }}
{{- if or (not $live) (deepEqual $marks (include "lahar.selector" (index . 0) | fromYaml)) }}true{{ end -}}
{{- end }}

{{- define "lahar.selector" -}}
app.kubernetes.io/name: lahar
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "lahar.labels" -}}
{{ include "lahar.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* What the Deployment's pods and the hook's have in common. */}}
{{- define "lahar.podSpec" -}}
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
securityContext: {{ toJson .Values.podSecurityContext }}
{{- end }}

{{- define "lahar.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes the root context, a resource, its API group and version, a verb and operations. */}}
{{- define "lahar.webhook" -}}
{{- $root := index . 0 }}
{{- $resource := index . 1 }}
{{- $api := splitList "/" (index . 2) }}
{{- $verb := index . 3 -}}
- name: {{ $verb }}-{{ $resource }}.lahar.dev
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: {{ $root.Values.webhook.failurePolicy }}
  timeoutSeconds: 10
  # Lahar fills in caBundle, and keeps it current.
  clientConfig:
    service:
      name: {{ include "lahar.name" $root }}-webhook
      namespace: {{ $root.Release.Namespace | quote }}
      path: /{{ $resource }}/{{ $verb }}
  {{- with $root.Values.webhook.exemptNamespaces }}
  namespaceSelector:
    matchExpressions:
      - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson . }}}
  {{- end }}
  rules:
    - apiGroups: [{{ first $api | quote }}]
      apiVersions: [{{ last $api }}]
      resources: [{{ $resource }}]
      operations: [{{ index . 4 }}]
{{- end }}
