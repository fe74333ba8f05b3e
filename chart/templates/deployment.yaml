{{- $name := include "lahar.name" . }}
{{- $namespace := .Release.Namespace }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if gt (int .Values.replicas) 1 }}
  # An old replica may go first, so that an upgrade needs no room for one more.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 1, maxSurge: 1}
  {{- end }}
  selector:
    matchLabels: {{- include "lahar.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "lahar.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- include "lahar.podSpec" . | nindent 6 }}
      {{- if .Values.affinity }}
      affinity: {{ toJson .Values.affinity }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "lahar.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: lahar
          {{- include "lahar.container" . | nindent 10 }}
          args:
            - run
            - --listen-address=:8080
            - --healthz-address=:11251
            - --leader-elect=true
            - --leader-elect-resource-namespace={{ $namespace }}
            - --leader-elect-resource-name={{ include "lahar.lease" . }}
            {{- range .Values.schedulerNames }}
            - {{ print "--scheduler-name=" . | quote }}
            {{- end }}
            - --scheduler={{ .Values.scheduler.enabled }}
            {{- if or .Values.scheduler.enabled .Values.webhook.enabled }}
            - {{ print "--scheduler-configmap=" $namespace "/" .Values.scheduler.configMap | quote }}
            {{- if .Values.scheduler.skipUnknownPlugins }}
            - --skip-unknown-plugins
            {{- end }}
            {{- end }}
            {{- if .Values.scheduler.enabled }}
            - {{ print "--default-queue=" .Values.scheduler.defaultQueue | quote }}
            {{- end }}
            - --controllers={{ .Values.controllers.enabled }}
            {{- if .Values.controllers.enabled }}
            - {{ print "--controller-configmap=" $namespace "/" .Values.controllers.configMap | quote }}
            {{- end }}
            {{- if .Values.webhook.enabled }}
            - --webhook-address=:8443
            - --webhook-name={{ $namespace }}/{{ $name }}-webhook
            {{- if .Values.webhook.resourceGroups }}
            - {{ print "--admission-configmap=" $namespace "/" .Values.webhook.admissionConfigMap | quote }}
            {{- end }}
            {{- if .Values.webhook.queueAllocationGate }}
            - --enable-queue-allocation-gate
            {{- end }}
            {{- if .Values.webhook.namespaceQueues }}
            - --enable-namespace-queues
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 11251}
            {{- if .Values.webhook.enabled }}
            - {name: webhook, containerPort: 8443}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if .Values.webhook.enabled }}
          # The API server goes on calling a pod for a moment after it has left the Service.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "lahar.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "lahar.selector" . | nindent 6 }}
{{- end }}
