{{- /* Not in crds/, where Helm 4 fails over Volcano's own and no Helm ever upgrades them. */}}
{{- if .Values.createCrds }}
{{- range splitList "\n---\n" (.Files.Get "crds.yaml") }}
{{- $crd := fromYaml . }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $selector := include "lahar.selector" $ | fromYaml }}
{{- $marks := pick (dig "metadata" "labels" dict $live) "app.kubernetes.io/name" "app.kubernetes.io/instance" }}
{{- if or (not $live) (deepEqual $marks $selector) }}
---
apiVersion: {{ $crd.apiVersion }}
kind: {{ $crd.kind }}
metadata:
  name: {{ $crd.metadata.name }}
  labels: {{- include "lahar.labels" $ | nindent 4 }}
  annotations:
    # Deleting a CRD would delete every object of its kind.
    helm.sh/resource-policy: keep
spec: {{ toJson $crd.spec }}
{{- end }}
{{- end }}
{{- end }}
