{{- if .Values.createUserRoles }}
{{- $name := include "lahar.name" . }}
{{- $policies := semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-view
  labels:
    {{- include "lahar.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [batch.volcano.sh], resources: [jobs, cronjobs], verbs: [get, list, watch]}
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [get, list, watch]}
  - {apiGroups: [flow.volcano.sh], resources: [jobflows, jobtemplates], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, queues], verbs: [get, list, watch]}
  - {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [get, list, watch]}
  - {apiGroups: [nodeinfo.volcano.sh], resources: [numatopologies], verbs: [get, list, watch]}
  - {apiGroups: [lahar.dev], resources: [reservations], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-edit
  labels:
    {{- include "lahar.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  {{- $write := "[create, update, patch, delete, deletecollection]" }}
  - {apiGroups: [batch.volcano.sh], resources: [jobs, cronjobs], verbs: {{ $write }}}
  - {apiGroups: [flow.volcano.sh], resources: [jobflows, jobtemplates], verbs: {{ $write }}}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: {{ $write }}}
{{- if $policies }}
  # To suspend and resume Jobs. It is granted only together with the policy below.
  - {apiGroups: [bus.volcano.sh], resources: [commands], verbs: [create]}
---
# A Command in any namespace can close a queue, which is no business of that namespace's editors.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-queue-commands
  labels: {{- include "lahar.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [bus.volcano.sh], apiVersions: ["*"], resources: [commands], operations: [CREATE]}
  validations:
    - expression: >-
        object.?target.?kind.orValue('') != 'Queue'
        || authorizer.group('bus.volcano.sh').resource('commands').check('create').allowed()
        || authorizer.group('scheduling.volcano.sh').resource('queues')
        .name(object.target.name).check('update').allowed()
      reason: Forbidden
      message: A Command for a queue needs the right to update that queue, or to create Commands in all namespaces
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-queue-commands
  labels: {{- include "lahar.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}-queue-commands
  validationActions: [Deny]
{{- end }}
{{- end }}
