{{- /* Not in crds/, where Helm 4 fails over Volcano's own and no Helm ever upgrades them. */}}
{{- if .Values.createCrds }}
{{- range splitList "\n---\n" (.Files.Get "crds.yaml") }}
{{- $crd := fromYaml . }}
{{- if include "lahar.mayOwn" (list $ (lookup $crd.apiVersion $crd.kind "" $crd.metadata.name)) }}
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
