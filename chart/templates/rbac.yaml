{{- $name := include "lahar.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  {{- if .Values.scheduler.enabled }}

  # The scheduler. It reads a pod to learn the fate of a binding that got no answer.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - apiGroups: [""]
    resources: [nodes, persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch, patch]
  - {apiGroups: [""], resources: [namespaces, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, devicetaintrules, resourceslices, resourceclaimtemplates]
    verbs: [list, watch]
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch, create, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [list, watch, patch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues/status], verbs: [patch]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
  - {apiGroups: [nodeinfo.volcano.sh], resources: [numatopologies], verbs: [list, watch]}
  - {apiGroups: [lahar.dev], resources: [reservations], verbs: [list, watch]}
  - {apiGroups: [lahar.dev], resources: [reservations/status], verbs: [patch]}
  # For the metrics type prometheus_adaptor.
  - apiGroups: [custom.metrics.k8s.io]
    resources: [nodes/node_cpu_usage_avg, nodes/node_memory_usage_avg]
    verbs: [get]
  # To end a Job at an enforced time limit.
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [create]}
  {{- end }}
  {{- if .Values.controllers.enabled }}

  # The controllers.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [nodes, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch, create]}
  - {apiGroups: [""], resources: [configmaps, secrets, services], verbs: [create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, patch, delete]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets, daemonsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [batch.volcano.sh], resources: [cronjobs], verbs: [list, watch]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs/status, cronjobs/status], verbs: [patch]}
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [list, watch, delete]}
  - {apiGroups: [flow.volcano.sh], resources: [jobflows, jobtemplates], verbs: [list, watch]}
  - {apiGroups: [flow.volcano.sh], resources: [jobflows/status, jobtemplates/status], verbs: [patch]}
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch, create, patch, delete]
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list, watch, create, patch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues/status], verbs: [patch]}
  - apiGroups: [topology.volcano.sh]
    resources: [hypernodes]
    verbs: [list, watch, create, patch, delete]
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes/status], verbs: [patch]}
  # Some clusters ask for these before an owner reference may set blockOwnerDeletion.
  - {apiGroups: [batch.volcano.sh], resources: [jobs/finalizers, cronjobs/finalizers], verbs: [update]}
  - {apiGroups: [flow.volcano.sh], resources: [jobflows/finalizers], verbs: [update]}
  {{- end }}
  {{- if .Values.webhook.enabled }}

  # The webhooks.
  - {apiGroups: [lahar.dev], resources: [reservations], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  {{- if .Values.webhook.namespaceQueues }}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  {{- end }}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}-webhook]
    verbs: [get, update]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: {{ include "lahar.leases" . | splitList " " | toJson }}
    verbs: [get, update]
  {{- if or .Values.scheduler.enabled .Values.webhook.enabled }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote .Values.scheduler.configMap }}]
    verbs: [get, list, watch]
  {{- end }}
  {{- if .Values.scheduler.enabled }}
  # What the scheduler has learned.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ print .Values.scheduler.configMap "-state" | quote }}, lahar-state, fairshare-usage-state]
    verbs: [get, patch]
  {{- end }}
  {{- if .Values.controllers.enabled }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote .Values.controllers.configMap }}]
    verbs: [get, list, watch]
  {{- end }}
  {{- if .Values.webhook.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-webhook]
    verbs: [get, update]
  {{- if .Values.webhook.resourceGroups }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote .Values.webhook.admissionConfigMap }}]
    verbs: [get, list, watch]
  {{- end }}
  # Only ever a dry run, to have the API server judge a Job's pod templates.
  - {apiGroups: [""], resources: [podtemplates], verbs: [create]}
  {{- end }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "lahar.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
