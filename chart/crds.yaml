apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobs.batch.volcano.sh
spec:
  group: batch.volcano.sh
  names:
    kind: Job
    listKind: JobList
    plural: jobs
    singular: job
    shortNames:
    - vcjob
    - vj
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Status
      type: string
      jsonPath: .status.state.phase
    - name: minAvailable
      type: integer
      jsonPath: .status.minAvailable
    - name: Runnings
      type: integer
      jsonPath: .status.running
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Queue
      type: string
      jsonPath: .spec.queue
      priority: 1
    - name: Retries
      type: integer
      jsonPath: .status.retryCount
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              schedulerName:
                type: string
              queue:
                type: string
                default: default
              priorityClassName:
                type: string
              minAvailable:
                type: integer
                format: int32
                minimum: 0
              minSuccess:
                type: integer
                format: int32
                minimum: 1
              maxRetry:
                type: integer
                format: int32
                minimum: 0
                default: 3
              ttlSecondsAfterFinished:
                type: integer
                format: int32
                minimum: 0
              runningEstimate:
                type: string
              tasks:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    replicas:
                      type: integer
                      format: int32
                      minimum: 0
                    minAvailable:
                      type: integer
                      format: int32
                      minimum: 0
                    template:
                      type: object
                      properties:
                        metadata:
                          type: object
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                            uid:
                              type: string
                            resourceVersion:
                              type: string
                            generation:
                              type: integer
                              format: int64
                            creationTimestamp:
                              type: string
                              format: date-time
                            deletionTimestamp:
                              type: string
                              format: date-time
                            deletionGracePeriodSeconds:
                              type: integer
                              format: int64
                            labels:
                              type: object
                              additionalProperties:
                                type: string
                            annotations:
                              type: object
                              additionalProperties:
                                type: string
                            ownerReferences:
                              type: array
                              items:
                                type: object
                                properties:
                                  apiVersion:
                                    type: string
                                  kind:
                                    type: string
                                  name:
                                    type: string
                                  uid:
                                    type: string
                                  controller:
                                    type: boolean
                                  blockOwnerDeletion:
                                    type: boolean
                                x-kubernetes-preserve-unknown-fields: true
                            finalizers:
                              type: array
                              items:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                        spec:
                          type: object
                          properties:
                            containers:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  image:
                                    type: string
                                  resources:
                                    type: object
                                    properties:
                                      requests:
                                        type: object
                                        additionalProperties:
                                          x-kubernetes-int-or-string: true
                                          anyOf:
                                          - type: integer
                                          - type: string
                                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                      limits:
                                        type: object
                                        additionalProperties:
                                          x-kubernetes-int-or-string: true
                                          anyOf:
                                          - type: integer
                                          - type: string
                                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  ports:
                                    type: array
                                    items:
                                      type: object
                                      properties:
                                        containerPort:
                                          type: integer
                                          format: int64
                                        hostPort:
                                          type: integer
                                          format: int64
                                        hostIP:
                                          type: string
                                        protocol:
                                          type: string
                                      x-kubernetes-preserve-unknown-fields: true
                                  restartPolicy:
                                    type: string
                                x-kubernetes-preserve-unknown-fields: true
                            initContainers:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  image:
                                    type: string
                                  resources:
                                    type: object
                                    properties:
                                      requests:
                                        type: object
                                        additionalProperties:
                                          x-kubernetes-int-or-string: true
                                          anyOf:
                                          - type: integer
                                          - type: string
                                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                      limits:
                                        type: object
                                        additionalProperties:
                                          x-kubernetes-int-or-string: true
                                          anyOf:
                                          - type: integer
                                          - type: string
                                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  ports:
                                    type: array
                                    items:
                                      type: object
                                      properties:
                                        containerPort:
                                          type: integer
                                          format: int64
                                        hostPort:
                                          type: integer
                                          format: int64
                                        hostIP:
                                          type: string
                                        protocol:
                                          type: string
                                      x-kubernetes-preserve-unknown-fields: true
                                  restartPolicy:
                                    type: string
                                x-kubernetes-preserve-unknown-fields: true
                            resources:
                              type: object
                              properties:
                                requests:
                                  type: object
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                limits:
                                  type: object
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                              x-kubernetes-preserve-unknown-fields: true
                            overhead:
                              type: object
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                                anyOf:
                                - type: integer
                                - type: string
                                pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                            nodeName:
                              type: string
                            schedulerName:
                              type: string
                            nodeSelector:
                              type: object
                              additionalProperties:
                                type: string
                            affinity:
                              type: object
                              properties:
                                nodeAffinity:
                                  type: object
                                  properties:
                                    requiredDuringSchedulingIgnoredDuringExecution:
                                      type: object
                                      properties:
                                        nodeSelectorTerms:
                                          type: array
                                          items:
                                            type: object
                                            properties:
                                              matchExpressions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                              matchFields:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-preserve-unknown-fields: true
                                    preferredDuringSchedulingIgnoredDuringExecution:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          weight:
                                            type: integer
                                            format: int64
                                          preference:
                                            type: object
                                            properties:
                                              matchExpressions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                              matchFields:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                        required:
                                        - weight
                                        x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                podAffinity:
                                  type: object
                                  properties:
                                    requiredDuringSchedulingIgnoredDuringExecution:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          topologyKey:
                                            type: string
                                          labelSelector:
                                            type: object
                                            properties:
                                              matchLabels:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              matchExpressions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                          namespaces:
                                            type: array
                                            items:
                                              type: string
                                          namespaceSelector:
                                            type: object
                                            properties:
                                              matchLabels:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              matchExpressions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                          matchLabelKeys:
                                            type: array
                                            items:
                                              type: string
                                          mismatchLabelKeys:
                                            type: array
                                            items:
                                              type: string
                                        required:
                                        - topologyKey
                                        x-kubernetes-preserve-unknown-fields: true
                                    preferredDuringSchedulingIgnoredDuringExecution:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          weight:
                                            type: integer
                                            format: int64
                                          podAffinityTerm:
                                            type: object
                                            properties:
                                              topologyKey:
                                                type: string
                                              labelSelector:
                                                type: object
                                                properties:
                                                  matchLabels:
                                                    type: object
                                                    additionalProperties:
                                                      type: string
                                                  matchExpressions:
                                                    type: array
                                                    items:
                                                      type: object
                                                      properties:
                                                        key:
                                                          type: string
                                                        operator:
                                                          type: string
                                                        values:
                                                          type: array
                                                          items:
                                                            type: string
                                                      required:
                                                      - key
                                                      - operator
                                                      x-kubernetes-preserve-unknown-fields: true
                                                x-kubernetes-preserve-unknown-fields: true
                                              namespaces:
                                                type: array
                                                items:
                                                  type: string
                                              namespaceSelector:
                                                type: object
                                                properties:
                                                  matchLabels:
                                                    type: object
                                                    additionalProperties:
                                                      type: string
                                                  matchExpressions:
                                                    type: array
                                                    items:
                                                      type: object
                                                      properties:
                                                        key:
                                                          type: string
                                                        operator:
                                                          type: string
                                                        values:
                                                          type: array
                                                          items:
                                                            type: string
                                                      required:
                                                      - key
                                                      - operator
                                                      x-kubernetes-preserve-unknown-fields: true
                                                x-kubernetes-preserve-unknown-fields: true
                                              matchLabelKeys:
                                                type: array
                                                items:
                                                  type: string
                                              mismatchLabelKeys:
                                                type: array
                                                items:
                                                  type: string
                                            required:
                                            - topologyKey
                                            x-kubernetes-preserve-unknown-fields: true
                                        required:
                                        - weight
                                        - podAffinityTerm
                                        x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                podAntiAffinity:
                                  type: object
                                  properties:
                                    requiredDuringSchedulingIgnoredDuringExecution:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          topologyKey:
                                            type: string
                                          labelSelector:
                                            type: object
                                            properties:
                                              matchLabels:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              matchExpressions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                          namespaces:
                                            type: array
                                            items:
                                              type: string
                                          namespaceSelector:
                                            type: object
                                            properties:
                                              matchLabels:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              matchExpressions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                          matchLabelKeys:
                                            type: array
                                            items:
                                              type: string
                                          mismatchLabelKeys:
                                            type: array
                                            items:
                                              type: string
                                        required:
                                        - topologyKey
                                        x-kubernetes-preserve-unknown-fields: true
                                    preferredDuringSchedulingIgnoredDuringExecution:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          weight:
                                            type: integer
                                            format: int64
                                          podAffinityTerm:
                                            type: object
                                            properties:
                                              topologyKey:
                                                type: string
                                              labelSelector:
                                                type: object
                                                properties:
                                                  matchLabels:
                                                    type: object
                                                    additionalProperties:
                                                      type: string
                                                  matchExpressions:
                                                    type: array
                                                    items:
                                                      type: object
                                                      properties:
                                                        key:
                                                          type: string
                                                        operator:
                                                          type: string
                                                        values:
                                                          type: array
                                                          items:
                                                            type: string
                                                      required:
                                                      - key
                                                      - operator
                                                      x-kubernetes-preserve-unknown-fields: true
                                                x-kubernetes-preserve-unknown-fields: true
                                              namespaces:
                                                type: array
                                                items:
                                                  type: string
                                              namespaceSelector:
                                                type: object
                                                properties:
                                                  matchLabels:
                                                    type: object
                                                    additionalProperties:
                                                      type: string
                                                  matchExpressions:
                                                    type: array
                                                    items:
                                                      type: object
                                                      properties:
                                                        key:
                                                          type: string
                                                        operator:
                                                          type: string
                                                        values:
                                                          type: array
                                                          items:
                                                            type: string
                                                      required:
                                                      - key
                                                      - operator
                                                      x-kubernetes-preserve-unknown-fields: true
                                                x-kubernetes-preserve-unknown-fields: true
                                              matchLabelKeys:
                                                type: array
                                                items:
                                                  type: string
                                              mismatchLabelKeys:
                                                type: array
                                                items:
                                                  type: string
                                            required:
                                            - topologyKey
                                            x-kubernetes-preserve-unknown-fields: true
                                        required:
                                        - weight
                                        - podAffinityTerm
                                        x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            tolerations:
                              type: array
                              items:
                                type: object
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    type: string
                                  value:
                                    type: string
                                  effect:
                                    type: string
                                x-kubernetes-preserve-unknown-fields: true
                            topologySpreadConstraints:
                              type: array
                              items:
                                type: object
                                properties:
                                  maxSkew:
                                    type: integer
                                    format: int64
                                  topologyKey:
                                    type: string
                                  whenUnsatisfiable:
                                    type: string
                                  labelSelector:
                                    type: object
                                    properties:
                                      matchLabels:
                                        type: object
                                        additionalProperties:
                                          type: string
                                      matchExpressions:
                                        type: array
                                        items:
                                          type: object
                                          properties:
                                            key:
                                              type: string
                                            operator:
                                              type: string
                                            values:
                                              type: array
                                              items:
                                                type: string
                                          required:
                                          - key
                                          - operator
                                          x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  minDomains:
                                    type: integer
                                    format: int64
                                  nodeAffinityPolicy:
                                    type: string
                                  nodeTaintsPolicy:
                                    type: string
                                  matchLabelKeys:
                                    type: array
                                    items:
                                      type: string
                                required:
                                - maxSkew
                                - topologyKey
                                x-kubernetes-preserve-unknown-fields: true
                            schedulingGates:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                x-kubernetes-preserve-unknown-fields: true
                            resourceClaims:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  resourceClaimName:
                                    type: string
                                  resourceClaimTemplateName:
                                    type: string
                                x-kubernetes-preserve-unknown-fields: true
                            volumes:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  persistentVolumeClaim:
                                    type: object
                                    properties:
                                      claimName:
                                        type: string
                                    x-kubernetes-preserve-unknown-fields: true
                                  ephemeral:
                                    type: object
                                    properties:
                                      volumeClaimTemplate:
                                        type: object
                                        properties:
                                          metadata:
                                            type: object
                                            properties:
                                              name:
                                                type: string
                                              namespace:
                                                type: string
                                              uid:
                                                type: string
                                              resourceVersion:
                                                type: string
                                              generation:
                                                type: integer
                                                format: int64
                                              creationTimestamp:
                                                type: string
                                                format: date-time
                                              deletionTimestamp:
                                                type: string
                                                format: date-time
                                              deletionGracePeriodSeconds:
                                                type: integer
                                                format: int64
                                              labels:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              annotations:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              ownerReferences:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    apiVersion:
                                                      type: string
                                                    kind:
                                                      type: string
                                                    name:
                                                      type: string
                                                    uid:
                                                      type: string
                                                    controller:
                                                      type: boolean
                                                    blockOwnerDeletion:
                                                      type: boolean
                                                  x-kubernetes-preserve-unknown-fields: true
                                              finalizers:
                                                type: array
                                                items:
                                                  type: string
                                            x-kubernetes-preserve-unknown-fields: true
                                          spec:
                                            type: object
                                            properties:
                                              volumeName:
                                                type: string
                                              storageClassName:
                                                type: string
                                              accessModes:
                                                type: array
                                                items:
                                                  type: string
                                              resources:
                                                type: object
                                                properties:
                                                  requests:
                                                    type: object
                                                    additionalProperties:
                                                      x-kubernetes-int-or-string: true
                                                      anyOf:
                                                      - type: integer
                                                      - type: string
                                                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                                x-kubernetes-preserve-unknown-fields: true
                                              selector:
                                                type: object
                                                properties:
                                                  matchLabels:
                                                    type: object
                                                    additionalProperties:
                                                      type: string
                                                  matchExpressions:
                                                    type: array
                                                    items:
                                                      type: object
                                                      properties:
                                                        key:
                                                          type: string
                                                        operator:
                                                          type: string
                                                        values:
                                                          type: array
                                                          items:
                                                            type: string
                                                      required:
                                                      - key
                                                      - operator
                                                      x-kubernetes-preserve-unknown-fields: true
                                                x-kubernetes-preserve-unknown-fields: true
                                              volumeMode:
                                                type: string
                                              volumeAttributesClassName:
                                                type: string
                                            x-kubernetes-preserve-unknown-fields: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            hostNetwork:
                              type: boolean
                            priority:
                              type: integer
                              format: int64
                            priorityClassName:
                              type: string
                            preemptionPolicy:
                              type: string
                            runtimeClassName:
                              type: string
                            restartPolicy:
                              type: string
                            activeDeadlineSeconds:
                              type: integer
                              format: int64
                            terminationGracePeriodSeconds:
                              type: integer
                              format: int64
                          x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    policies:
                      type: array
                      items:
                        type: object
                        properties:
                          action:
                            type: string
                          event:
                            type: string
                          events:
                            type: array
                            items:
                              type: string
                          exitCode:
                            type: integer
                            format: int32
                          timeout:
                            type: string
                    maxRetry:
                      type: integer
                      format: int32
                      minimum: 0
                    dependsOn:
                      type: object
                      properties:
                        name:
                          type: array
                          items:
                            type: string
                        iteration:
                          type: string
                    partitionPolicy:
                      type: object
                      properties:
                        totalPartitions:
                          type: integer
                          format: int32
                          minimum: 1
                        partitionSize:
                          type: integer
                          format: int32
                          minimum: 1
                        minPartitions:
                          type: integer
                          format: int32
                          minimum: 0
                          default: 0
                        networkTopology:
                          type: object
                          properties:
                            mode:
                              type: string
                              default: hard
                              enum:
                              - hard
                              - soft
                            highestTierAllowed:
                              type: integer
                              format: int32
                              minimum: 0
                            highestTierName:
                              type: string
                    topologyPolicy:
                      type: string
              policies:
                type: array
                items:
                  type: object
                  properties:
                    action:
                      type: string
                    event:
                      type: string
                    events:
                      type: array
                      items:
                        type: string
                    exitCode:
                      type: integer
                      format: int32
                    timeout:
                      type: string
              plugins:
                type: object
                additionalProperties:
                  type: array
                  items:
                    type: string
              volumes:
                type: array
                items:
                  type: object
                  properties:
                    mountPath:
                      type: string
                    volumeClaimName:
                      type: string
                    volumeClaim:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
              networkTopology:
                type: object
                properties:
                  mode:
                    type: string
                    default: hard
                    enum:
                    - hard
                    - soft
                  highestTierAllowed:
                    type: integer
                    format: int32
                    minimum: 0
                  highestTierName:
                    type: string
          status:
            type: object
            properties:
              state:
                type: object
                properties:
                  phase:
                    type: string
                  reason:
                    type: string
                  message:
                    type: string
                  lastTransitionTime:
                    type: string
                    format: date-time
              minAvailable:
                type: integer
                format: int32
              pending:
                type: integer
                format: int32
              running:
                type: integer
                format: int32
              succeeded:
                type: integer
                format: int32
              failed:
                type: integer
                format: int32
              terminating:
                type: integer
                format: int32
              unknown:
                type: integer
                format: int32
              version:
                type: integer
                format: int32
              retryCount:
                type: integer
                format: int32
              runningDuration:
                type: string
              taskStatusCount:
                type: object
                additionalProperties:
                  type: object
                  properties:
                    phase:
                      type: object
                      additionalProperties:
                        type: integer
                        format: int32
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    status:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
              controlledResources:
                type: object
                additionalProperties:
                  type: string
          apiVersion:
            type: string
          kind:
            type: string
        description: Tasks whose pods start together, with policies for when they
          fail or finish.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cronjobs.batch.volcano.sh
spec:
  group: batch.volcano.sh
  names:
    kind: CronJob
    listKind: CronJobList
    plural: cronjobs
    singular: cronjob
    shortNames:
    - cronvcjob
    - cronvj
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Schedule
      type: string
      jsonPath: .spec.schedule
    - name: Suspend
      type: boolean
      jsonPath: .spec.suspend
    - name: Last Schedule
      type: date
      jsonPath: .status.lastScheduleTime
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              schedule:
                type: string
              timeZone:
                type: string
              jobTemplate:
                type: object
                properties:
                  metadata:
                    type: object
                    properties:
                      name:
                        type: string
                      namespace:
                        type: string
                      uid:
                        type: string
                      resourceVersion:
                        type: string
                      generation:
                        type: integer
                        format: int64
                      creationTimestamp:
                        type: string
                        format: date-time
                      deletionTimestamp:
                        type: string
                        format: date-time
                      deletionGracePeriodSeconds:
                        type: integer
                        format: int64
                      labels:
                        type: object
                        additionalProperties:
                          type: string
                      annotations:
                        type: object
                        additionalProperties:
                          type: string
                      ownerReferences:
                        type: array
                        items:
                          type: object
                          properties:
                            apiVersion:
                              type: string
                            kind:
                              type: string
                            name:
                              type: string
                            uid:
                              type: string
                            controller:
                              type: boolean
                            blockOwnerDeletion:
                              type: boolean
                          x-kubernetes-preserve-unknown-fields: true
                      finalizers:
                        type: array
                        items:
                          type: string
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    type: object
                    properties:
                      schedulerName:
                        type: string
                      queue:
                        type: string
                        default: default
                      priorityClassName:
                        type: string
                      minAvailable:
                        type: integer
                        format: int32
                        minimum: 0
                      minSuccess:
                        type: integer
                        format: int32
                        minimum: 1
                      maxRetry:
                        type: integer
                        format: int32
                        minimum: 0
                        default: 3
                      ttlSecondsAfterFinished:
                        type: integer
                        format: int32
                        minimum: 0
                      runningEstimate:
                        type: string
                      tasks:
                        type: array
                        items:
                          type: object
                          properties:
                            name:
                              type: string
                            replicas:
                              type: integer
                              format: int32
                              minimum: 0
                            minAvailable:
                              type: integer
                              format: int32
                              minimum: 0
                            template:
                              type: object
                              properties:
                                metadata:
                                  type: object
                                  properties:
                                    name:
                                      type: string
                                    namespace:
                                      type: string
                                    uid:
                                      type: string
                                    resourceVersion:
                                      type: string
                                    generation:
                                      type: integer
                                      format: int64
                                    creationTimestamp:
                                      type: string
                                      format: date-time
                                    deletionTimestamp:
                                      type: string
                                      format: date-time
                                    deletionGracePeriodSeconds:
                                      type: integer
                                      format: int64
                                    labels:
                                      type: object
                                      additionalProperties:
                                        type: string
                                    annotations:
                                      type: object
                                      additionalProperties:
                                        type: string
                                    ownerReferences:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          apiVersion:
                                            type: string
                                          kind:
                                            type: string
                                          name:
                                            type: string
                                          uid:
                                            type: string
                                          controller:
                                            type: boolean
                                          blockOwnerDeletion:
                                            type: boolean
                                        x-kubernetes-preserve-unknown-fields: true
                                    finalizers:
                                      type: array
                                      items:
                                        type: string
                                  x-kubernetes-preserve-unknown-fields: true
                                spec:
                                  type: object
                                  properties:
                                    containers:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          name:
                                            type: string
                                          image:
                                            type: string
                                          resources:
                                            type: object
                                            properties:
                                              requests:
                                                type: object
                                                additionalProperties:
                                                  x-kubernetes-int-or-string: true
                                                  anyOf:
                                                  - type: integer
                                                  - type: string
                                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                              limits:
                                                type: object
                                                additionalProperties:
                                                  x-kubernetes-int-or-string: true
                                                  anyOf:
                                                  - type: integer
                                                  - type: string
                                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                            x-kubernetes-preserve-unknown-fields: true
                                          ports:
                                            type: array
                                            items:
                                              type: object
                                              properties:
                                                containerPort:
                                                  type: integer
                                                  format: int64
                                                hostPort:
                                                  type: integer
                                                  format: int64
                                                hostIP:
                                                  type: string
                                                protocol:
                                                  type: string
                                              x-kubernetes-preserve-unknown-fields: true
                                          restartPolicy:
                                            type: string
                                        x-kubernetes-preserve-unknown-fields: true
                                    initContainers:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          name:
                                            type: string
                                          image:
                                            type: string
                                          resources:
                                            type: object
                                            properties:
                                              requests:
                                                type: object
                                                additionalProperties:
                                                  x-kubernetes-int-or-string: true
                                                  anyOf:
                                                  - type: integer
                                                  - type: string
                                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                              limits:
                                                type: object
                                                additionalProperties:
                                                  x-kubernetes-int-or-string: true
                                                  anyOf:
                                                  - type: integer
                                                  - type: string
                                                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                            x-kubernetes-preserve-unknown-fields: true
                                          ports:
                                            type: array
                                            items:
                                              type: object
                                              properties:
                                                containerPort:
                                                  type: integer
                                                  format: int64
                                                hostPort:
                                                  type: integer
                                                  format: int64
                                                hostIP:
                                                  type: string
                                                protocol:
                                                  type: string
                                              x-kubernetes-preserve-unknown-fields: true
                                          restartPolicy:
                                            type: string
                                        x-kubernetes-preserve-unknown-fields: true
                                    resources:
                                      type: object
                                      properties:
                                        requests:
                                          type: object
                                          additionalProperties:
                                            x-kubernetes-int-or-string: true
                                            anyOf:
                                            - type: integer
                                            - type: string
                                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                        limits:
                                          type: object
                                          additionalProperties:
                                            x-kubernetes-int-or-string: true
                                            anyOf:
                                            - type: integer
                                            - type: string
                                            pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                      x-kubernetes-preserve-unknown-fields: true
                                    overhead:
                                      type: object
                                      additionalProperties:
                                        x-kubernetes-int-or-string: true
                                        anyOf:
                                        - type: integer
                                        - type: string
                                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                    nodeName:
                                      type: string
                                    schedulerName:
                                      type: string
                                    nodeSelector:
                                      type: object
                                      additionalProperties:
                                        type: string
                                    affinity:
                                      type: object
                                      properties:
                                        nodeAffinity:
                                          type: object
                                          properties:
                                            requiredDuringSchedulingIgnoredDuringExecution:
                                              type: object
                                              properties:
                                                nodeSelectorTerms:
                                                  type: array
                                                  items:
                                                    type: object
                                                    properties:
                                                      matchExpressions:
                                                        type: array
                                                        items:
                                                          type: object
                                                          properties:
                                                            key:
                                                              type: string
                                                            operator:
                                                              type: string
                                                            values:
                                                              type: array
                                                              items:
                                                                type: string
                                                          required:
                                                          - key
                                                          - operator
                                                          x-kubernetes-preserve-unknown-fields: true
                                                      matchFields:
                                                        type: array
                                                        items:
                                                          type: object
                                                          properties:
                                                            key:
                                                              type: string
                                                            operator:
                                                              type: string
                                                            values:
                                                              type: array
                                                              items:
                                                                type: string
                                                          required:
                                                          - key
                                                          - operator
                                                          x-kubernetes-preserve-unknown-fields: true
                                                    x-kubernetes-preserve-unknown-fields: true
                                              x-kubernetes-preserve-unknown-fields: true
                                            preferredDuringSchedulingIgnoredDuringExecution:
                                              type: array
                                              items:
                                                type: object
                                                properties:
                                                  weight:
                                                    type: integer
                                                    format: int64
                                                  preference:
                                                    type: object
                                                    properties:
                                                      matchExpressions:
                                                        type: array
                                                        items:
                                                          type: object
                                                          properties:
                                                            key:
                                                              type: string
                                                            operator:
                                                              type: string
                                                            values:
                                                              type: array
                                                              items:
                                                                type: string
                                                          required:
                                                          - key
                                                          - operator
                                                          x-kubernetes-preserve-unknown-fields: true
                                                      matchFields:
                                                        type: array
                                                        items:
                                                          type: object
                                                          properties:
                                                            key:
                                                              type: string
                                                            operator:
                                                              type: string
                                                            values:
                                                              type: array
                                                              items:
                                                                type: string
                                                          required:
                                                          - key
                                                          - operator
                                                          x-kubernetes-preserve-unknown-fields: true
                                                    x-kubernetes-preserve-unknown-fields: true
                                                required:
                                                - weight
                                                x-kubernetes-preserve-unknown-fields: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        podAffinity:
                                          type: object
                                          properties:
                                            requiredDuringSchedulingIgnoredDuringExecution:
                                              type: array
                                              items:
                                                type: object
                                                properties:
                                                  topologyKey:
                                                    type: string
                                                  labelSelector:
                                                    type: object
                                                    properties:
                                                      matchLabels:
                                                        type: object
                                                        additionalProperties:
                                                          type: string
                                                      matchExpressions:
                                                        type: array
                                                        items:
                                                          type: object
                                                          properties:
                                                            key:
                                                              type: string
                                                            operator:
                                                              type: string
                                                            values:
                                                              type: array
                                                              items:
                                                                type: string
                                                          required:
                                                          - key
                                                          - operator
                                                          x-kubernetes-preserve-unknown-fields: true
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  namespaces:
                                                    type: array
                                                    items:
                                                      type: string
                                                  namespaceSelector:
                                                    type: object
                                                    properties:
                                                      matchLabels:
                                                        type: object
                                                        additionalProperties:
                                                          type: string
                                                      matchExpressions:
                                                        type: array
                                                        items:
                                                          type: object
                                                          properties:
                                                            key:
                                                              type: string
                                                            operator:
                                                              type: string
                                                            values:
                                                              type: array
                                                              items:
                                                                type: string
                                                          required:
                                                          - key
                                                          - operator
                                                          x-kubernetes-preserve-unknown-fields: true
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  matchLabelKeys:
                                                    type: array
                                                    items:
                                                      type: string
                                                  mismatchLabelKeys:
                                                    type: array
                                                    items:
                                                      type: string
                                                required:
                                                - topologyKey
                                                x-kubernetes-preserve-unknown-fields: true
                                            preferredDuringSchedulingIgnoredDuringExecution:
                                              type: array
                                              items:
                                                type: object
                                                properties:
                                                  weight:
                                                    type: integer
                                                    format: int64
                                                  podAffinityTerm:
                                                    type: object
                                                    properties:
                                                      topologyKey:
                                                        type: string
                                                      labelSelector:
                                                        type: object
                                                        properties:
                                                          matchLabels:
                                                            type: object
                                                            additionalProperties:
                                                              type: string
                                                          matchExpressions:
                                                            type: array
                                                            items:
                                                              type: object
                                                              properties:
                                                                key:
                                                                  type: string
                                                                operator:
                                                                  type: string
                                                                values:
                                                                  type: array
                                                                  items:
                                                                    type: string
                                                              required:
                                                              - key
                                                              - operator
                                                              x-kubernetes-preserve-unknown-fields: true
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      namespaces:
                                                        type: array
                                                        items:
                                                          type: string
                                                      namespaceSelector:
                                                        type: object
                                                        properties:
                                                          matchLabels:
                                                            type: object
                                                            additionalProperties:
                                                              type: string
                                                          matchExpressions:
                                                            type: array
                                                            items:
                                                              type: object
                                                              properties:
                                                                key:
                                                                  type: string
                                                                operator:
                                                                  type: string
                                                                values:
                                                                  type: array
                                                                  items:
                                                                    type: string
                                                              required:
                                                              - key
                                                              - operator
                                                              x-kubernetes-preserve-unknown-fields: true
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      matchLabelKeys:
                                                        type: array
                                                        items:
                                                          type: string
                                                      mismatchLabelKeys:
                                                        type: array
                                                        items:
                                                          type: string
                                                    required:
                                                    - topologyKey
                                                    x-kubernetes-preserve-unknown-fields: true
                                                required:
                                                - weight
                                                - podAffinityTerm
                                                x-kubernetes-preserve-unknown-fields: true
                                          x-kubernetes-preserve-unknown-fields: true
                                        podAntiAffinity:
                                          type: object
                                          properties:
                                            requiredDuringSchedulingIgnoredDuringExecution:
                                              type: array
                                              items:
                                                type: object
                                                properties:
                                                  topologyKey:
                                                    type: string
                                                  labelSelector:
                                                    type: object
                                                    properties:
                                                      matchLabels:
                                                        type: object
                                                        additionalProperties:
                                                          type: string
                                                      matchExpressions:
                                                        type: array
                                                        items:
                                                          type: object
                                                          properties:
                                                            key:
                                                              type: string
                                                            operator:
                                                              type: string
                                                            values:
                                                              type: array
                                                              items:
                                                                type: string
                                                          required:
                                                          - key
                                                          - operator
                                                          x-kubernetes-preserve-unknown-fields: true
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  namespaces:
                                                    type: array
                                                    items:
                                                      type: string
                                                  namespaceSelector:
                                                    type: object
                                                    properties:
                                                      matchLabels:
                                                        type: object
                                                        additionalProperties:
                                                          type: string
                                                      matchExpressions:
                                                        type: array
                                                        items:
                                                          type: object
                                                          properties:
                                                            key:
                                                              type: string
                                                            operator:
                                                              type: string
                                                            values:
                                                              type: array
                                                              items:
                                                                type: string
                                                          required:
                                                          - key
                                                          - operator
                                                          x-kubernetes-preserve-unknown-fields: true
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  matchLabelKeys:
                                                    type: array
                                                    items:
                                                      type: string
                                                  mismatchLabelKeys:
                                                    type: array
                                                    items:
                                                      type: string
                                                required:
                                                - topologyKey
                                                x-kubernetes-preserve-unknown-fields: true
                                            preferredDuringSchedulingIgnoredDuringExecution:
                                              type: array
                                              items:
                                                type: object
                                                properties:
                                                  weight:
                                                    type: integer
                                                    format: int64
                                                  podAffinityTerm:
                                                    type: object
                                                    properties:
                                                      topologyKey:
                                                        type: string
                                                      labelSelector:
                                                        type: object
                                                        properties:
                                                          matchLabels:
                                                            type: object
                                                            additionalProperties:
                                                              type: string
                                                          matchExpressions:
                                                            type: array
                                                            items:
                                                              type: object
                                                              properties:
                                                                key:
                                                                  type: string
                                                                operator:
                                                                  type: string
                                                                values:
                                                                  type: array
                                                                  items:
                                                                    type: string
                                                              required:
                                                              - key
                                                              - operator
                                                              x-kubernetes-preserve-unknown-fields: true
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      namespaces:
                                                        type: array
                                                        items:
                                                          type: string
                                                      namespaceSelector:
                                                        type: object
                                                        properties:
                                                          matchLabels:
                                                            type: object
                                                            additionalProperties:
                                                              type: string
                                                          matchExpressions:
                                                            type: array
                                                            items:
                                                              type: object
                                                              properties:
                                                                key:
                                                                  type: string
                                                                operator:
                                                                  type: string
                                                                values:
                                                                  type: array
                                                                  items:
                                                                    type: string
                                                              required:
                                                              - key
                                                              - operator
                                                              x-kubernetes-preserve-unknown-fields: true
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      matchLabelKeys:
                                                        type: array
                                                        items:
                                                          type: string
                                                      mismatchLabelKeys:
                                                        type: array
                                                        items:
                                                          type: string
                                                    required:
                                                    - topologyKey
                                                    x-kubernetes-preserve-unknown-fields: true
                                                required:
                                                - weight
                                                - podAffinityTerm
                                                x-kubernetes-preserve-unknown-fields: true
                                          x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-preserve-unknown-fields: true
                                    tolerations:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          value:
                                            type: string
                                          effect:
                                            type: string
                                        x-kubernetes-preserve-unknown-fields: true
                                    topologySpreadConstraints:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          maxSkew:
                                            type: integer
                                            format: int64
                                          topologyKey:
                                            type: string
                                          whenUnsatisfiable:
                                            type: string
                                          labelSelector:
                                            type: object
                                            properties:
                                              matchLabels:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              matchExpressions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                          minDomains:
                                            type: integer
                                            format: int64
                                          nodeAffinityPolicy:
                                            type: string
                                          nodeTaintsPolicy:
                                            type: string
                                          matchLabelKeys:
                                            type: array
                                            items:
                                              type: string
                                        required:
                                        - maxSkew
                                        - topologyKey
                                        x-kubernetes-preserve-unknown-fields: true
                                    schedulingGates:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          name:
                                            type: string
                                        x-kubernetes-preserve-unknown-fields: true
                                    resourceClaims:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          name:
                                            type: string
                                          resourceClaimName:
                                            type: string
                                          resourceClaimTemplateName:
                                            type: string
                                        x-kubernetes-preserve-unknown-fields: true
                                    volumes:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          name:
                                            type: string
                                          persistentVolumeClaim:
                                            type: object
                                            properties:
                                              claimName:
                                                type: string
                                            x-kubernetes-preserve-unknown-fields: true
                                          ephemeral:
                                            type: object
                                            properties:
                                              volumeClaimTemplate:
                                                type: object
                                                properties:
                                                  metadata:
                                                    type: object
                                                    properties:
                                                      name:
                                                        type: string
                                                      namespace:
                                                        type: string
                                                      uid:
                                                        type: string
                                                      resourceVersion:
                                                        type: string
                                                      generation:
                                                        type: integer
                                                        format: int64
                                                      creationTimestamp:
                                                        type: string
                                                        format: date-time
                                                      deletionTimestamp:
                                                        type: string
                                                        format: date-time
                                                      deletionGracePeriodSeconds:
                                                        type: integer
                                                        format: int64
                                                      labels:
                                                        type: object
                                                        additionalProperties:
                                                          type: string
                                                      annotations:
                                                        type: object
                                                        additionalProperties:
                                                          type: string
                                                      ownerReferences:
                                                        type: array
                                                        items:
                                                          type: object
                                                          properties:
                                                            apiVersion:
                                                              type: string
                                                            kind:
                                                              type: string
                                                            name:
                                                              type: string
                                                            uid:
                                                              type: string
                                                            controller:
                                                              type: boolean
                                                            blockOwnerDeletion:
                                                              type: boolean
                                                          x-kubernetes-preserve-unknown-fields: true
                                                      finalizers:
                                                        type: array
                                                        items:
                                                          type: string
                                                    x-kubernetes-preserve-unknown-fields: true
                                                  spec:
                                                    type: object
                                                    properties:
                                                      volumeName:
                                                        type: string
                                                      storageClassName:
                                                        type: string
                                                      accessModes:
                                                        type: array
                                                        items:
                                                          type: string
                                                      resources:
                                                        type: object
                                                        properties:
                                                          requests:
                                                            type: object
                                                            additionalProperties:
                                                              x-kubernetes-int-or-string: true
                                                              anyOf:
                                                              - type: integer
                                                              - type: string
                                                              pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      selector:
                                                        type: object
                                                        properties:
                                                          matchLabels:
                                                            type: object
                                                            additionalProperties:
                                                              type: string
                                                          matchExpressions:
                                                            type: array
                                                            items:
                                                              type: object
                                                              properties:
                                                                key:
                                                                  type: string
                                                                operator:
                                                                  type: string
                                                                values:
                                                                  type: array
                                                                  items:
                                                                    type: string
                                                              required:
                                                              - key
                                                              - operator
                                                              x-kubernetes-preserve-unknown-fields: true
                                                        x-kubernetes-preserve-unknown-fields: true
                                                      volumeMode:
                                                        type: string
                                                      volumeAttributesClassName:
                                                        type: string
                                                    x-kubernetes-preserve-unknown-fields: true
                                                x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    hostNetwork:
                                      type: boolean
                                    priority:
                                      type: integer
                                      format: int64
                                    priorityClassName:
                                      type: string
                                    preemptionPolicy:
                                      type: string
                                    runtimeClassName:
                                      type: string
                                    restartPolicy:
                                      type: string
                                    activeDeadlineSeconds:
                                      type: integer
                                      format: int64
                                    terminationGracePeriodSeconds:
                                      type: integer
                                      format: int64
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            policies:
                              type: array
                              items:
                                type: object
                                properties:
                                  action:
                                    type: string
                                  event:
                                    type: string
                                  events:
                                    type: array
                                    items:
                                      type: string
                                  exitCode:
                                    type: integer
                                    format: int32
                                  timeout:
                                    type: string
                            maxRetry:
                              type: integer
                              format: int32
                              minimum: 0
                            dependsOn:
                              type: object
                              properties:
                                name:
                                  type: array
                                  items:
                                    type: string
                                iteration:
                                  type: string
                            partitionPolicy:
                              type: object
                              properties:
                                totalPartitions:
                                  type: integer
                                  format: int32
                                  minimum: 1
                                partitionSize:
                                  type: integer
                                  format: int32
                                  minimum: 1
                                minPartitions:
                                  type: integer
                                  format: int32
                                  minimum: 0
                                  default: 0
                                networkTopology:
                                  type: object
                                  properties:
                                    mode:
                                      type: string
                                      default: hard
                                      enum:
                                      - hard
                                      - soft
                                    highestTierAllowed:
                                      type: integer
                                      format: int32
                                      minimum: 0
                                    highestTierName:
                                      type: string
                            topologyPolicy:
                              type: string
                      policies:
                        type: array
                        items:
                          type: object
                          properties:
                            action:
                              type: string
                            event:
                              type: string
                            events:
                              type: array
                              items:
                                type: string
                            exitCode:
                              type: integer
                              format: int32
                            timeout:
                              type: string
                      plugins:
                        type: object
                        additionalProperties:
                          type: array
                          items:
                            type: string
                      volumes:
                        type: array
                        items:
                          type: object
                          properties:
                            mountPath:
                              type: string
                            volumeClaimName:
                              type: string
                            volumeClaim:
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                      networkTopology:
                        type: object
                        properties:
                          mode:
                            type: string
                            default: hard
                            enum:
                            - hard
                            - soft
                          highestTierAllowed:
                            type: integer
                            format: int32
                            minimum: 0
                          highestTierName:
                            type: string
              concurrencyPolicy:
                type: string
                default: Allow
                enum:
                - Allow
                - Forbid
                - Replace
              suspend:
                type: boolean
                default: false
              startingDeadlineSeconds:
                type: integer
                format: int64
                minimum: 0
              successfulJobsHistoryLimit:
                type: integer
                format: int32
                minimum: 0
                default: 3
              failedJobsHistoryLimit:
                type: integer
                format: int32
                minimum: 0
                default: 1
          status:
            type: object
            properties:
              active:
                type: array
                items:
                  type: object
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                    namespace:
                      type: string
                    name:
                      type: string
                    uid:
                      type: string
                    resourceVersion:
                      type: string
                    fieldPath:
                      type: string
              lastScheduleTime:
                type: string
                format: date-time
              lastSuccessfulTime:
                type: string
                format: date-time
          apiVersion:
            type: string
          kind:
            type: string
        description: Creates Jobs on a schedule.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: commands.bus.volcano.sh
spec:
  group: bus.volcano.sh
  names:
    kind: Command
    listKind: CommandList
    plural: commands
    singular: command
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Action
      type: string
      jsonPath: .action
    - name: Target
      type: string
      jsonPath: .target.name
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
          action:
            type: string
          target:
            type: object
            properties:
              apiVersion:
                type: string
              kind:
                type: string
              name:
                type: string
              uid:
                type: string
              controller:
                type: boolean
              blockOwnerDeletion:
                type: boolean
          reason:
            type: string
          message:
            type: string
          apiVersion:
            type: string
          kind:
            type: string
        description: Asks once for an action on a Job or a Queue.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  names:
    kind: PodGroup
    listKind: PodGroupList
    plural: podgroups
    singular: podgroup
    shortNames:
    - pg
    - podgroup-v1beta1
  scope: Namespaced
  versions:
  - name: v1beta1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Status
      type: string
      jsonPath: .status.phase
    - name: minMember
      type: integer
      jsonPath: .spec.minMember
    - name: Runnings
      type: integer
      jsonPath: .status.running
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Queue
      type: string
      jsonPath: .spec.queue
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              minMember:
                type: integer
                format: int32
                minimum: 0
              minTaskMember:
                type: object
                additionalProperties:
                  type: integer
                  format: int32
              minResources:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
              queue:
                type: string
                default: default
              priorityClassName:
                type: string
              networkTopology:
                type: object
                properties:
                  mode:
                    type: string
                    default: hard
                    enum:
                    - hard
                    - soft
                  highestTierAllowed:
                    type: integer
                    format: int32
                    minimum: 0
                  highestTierName:
                    type: string
              subGroupPolicy:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    labelSelector:
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            type: string
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            properties:
                              key:
                                type: string
                              operator:
                                type: string
                              values:
                                type: array
                                items:
                                  type: string
                            required:
                            - key
                            - operator
                    matchLabelKeys:
                      type: array
                      items:
                        type: string
                    subGroupSize:
                      type: integer
                      format: int32
                      minimum: 1
                      default: 1
                    minSubGroups:
                      type: integer
                      format: int32
                      minimum: 0
                      default: 0
                    networkTopology:
                      type: object
                      properties:
                        mode:
                          type: string
                          default: hard
                          enum:
                          - hard
                          - soft
                        highestTierAllowed:
                          type: integer
                          format: int32
                          minimum: 0
                        highestTierName:
                          type: string
          status:
            type: object
            properties:
              phase:
                type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    transitionID:
                      type: string
                    lastTransitionTime:
                      type: string
                      format: date-time
              running:
                type: integer
                format: int32
              succeeded:
                type: integer
                format: int32
              failed:
                type: integer
                format: int32
          apiVersion:
            type: string
          kind:
            type: string
        description: Pods that are scheduled as a gang.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  names:
    kind: Queue
    listKind: QueueList
    plural: queues
    singular: queue
    shortNames:
    - q
    - queue-v1beta1
  scope: Cluster
  versions:
  - name: v1beta1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Parent
      type: string
      jsonPath: .spec.parent
    - name: State
      type: string
      jsonPath: .status.state
    - name: Weight
      type: integer
      jsonPath: .spec.weight
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              weight:
                type: integer
                format: int32
                minimum: 1
                maximum: 65535
                default: 1
              capability:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
              deserved:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
              guarantee:
                type: object
                properties:
                  resource:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
              reclaimable:
                type: boolean
              priority:
                type: integer
                format: int32
                minimum: 0
              parent:
                type: string
              affinity:
                type: object
                properties:
                  nodeGroupAffinity:
                    type: object
                    properties:
                      requiredDuringSchedulingIgnoredDuringExecution:
                        type: array
                        items:
                          type: string
                      preferredDuringSchedulingIgnoredDuringExecution:
                        type: array
                        items:
                          type: string
                  nodeGroupAntiAffinity:
                    type: object
                    properties:
                      requiredDuringSchedulingIgnoredDuringExecution:
                        type: array
                        items:
                          type: string
                      preferredDuringSchedulingIgnoredDuringExecution:
                        type: array
                        items:
                          type: string
              dequeueStrategy:
                type: string
                default: traverse
                enum:
                - traverse
                - fifo
              type:
                type: string
              extendClusters:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    weight:
                      type: integer
                      format: int32
                    capacity:
                      type: object
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                        anyOf:
                        - type: integer
                        - type: string
                        pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
          status:
            type: object
            properties:
              state:
                type: string
              allocated:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
              reservation:
                type: object
                properties:
                  nodes:
                    type: array
                    items:
                      type: string
                  resource:
                    type: object
                    additionalProperties:
                      x-kubernetes-int-or-string: true
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
              pending:
                type: integer
                format: int32
              inqueue:
                type: integer
                format: int32
              running:
                type: integer
                format: int32
              unknown:
                type: integer
                format: int32
              completed:
                type: integer
                format: int32
          apiVersion:
            type: string
          kind:
            type: string
        description: A share of the cluster that jobs are submitted to.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hypernodes.topology.volcano.sh
spec:
  group: topology.volcano.sh
  names:
    kind: HyperNode
    listKind: HyperNodeList
    plural: hypernodes
    singular: hypernode
    shortNames:
    - hn
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Tier
      type: string
      jsonPath: .spec.tier
    - name: TierName
      type: string
      jsonPath: .spec.tierName
    - name: NodeCount
      type: integer
      jsonPath: .status.nodeCount
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              tier:
                type: integer
                format: int32
                minimum: 0
              tierName:
                type: string
              members:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                      enum:
                      - Node
                      - HyperNode
                    selector:
                      type: object
                      properties:
                        exactMatch:
                          type: object
                          properties:
                            name:
                              type: string
                        regexMatch:
                          type: object
                          properties:
                            pattern:
                              type: string
                        labelMatch:
                          type: object
                          properties:
                            matchLabels:
                              type: object
                              additionalProperties:
                                type: string
                            matchExpressions:
                              type: array
                              items:
                                type: object
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    type: string
                                  values:
                                    type: array
                                    items:
                                      type: string
                                required:
                                - key
                                - operator
                  required:
                  - type
          status:
            type: object
            properties:
              nodeCount:
                type: integer
                format: int64
              conditions:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
          apiVersion:
            type: string
          kind:
            type: string
        description: A domain of the network, such as a rack, made of nodes or of
          other HyperNodes.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobflows.flow.volcano.sh
spec:
  group: flow.volcano.sh
  names:
    kind: JobFlow
    listKind: JobFlowList
    plural: jobflows
    singular: jobflow
    shortNames:
    - jf
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Status
      type: string
      jsonPath: .status.state.phase
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              flows:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    dependsOn:
                      type: object
                      properties:
                        targets:
                          type: array
                          items:
                            type: string
                        probe:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                    patch:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
              jobRetainPolicy:
                type: string
                enum:
                - retain
                - delete
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              state:
                type: object
                properties:
                  phase:
                    type: string
          apiVersion:
            type: string
          kind:
            type: string
        description: Runs JobTemplates in the order of their dependencies.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobtemplates.flow.volcano.sh
spec:
  group: flow.volcano.sh
  names:
    kind: JobTemplate
    listKind: JobTemplateList
    plural: jobtemplates
    singular: jobtemplate
    shortNames:
    - jt
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              schedulerName:
                type: string
              queue:
                type: string
                default: default
              priorityClassName:
                type: string
              minAvailable:
                type: integer
                format: int32
                minimum: 0
              minSuccess:
                type: integer
                format: int32
                minimum: 1
              maxRetry:
                type: integer
                format: int32
                minimum: 0
                default: 3
              ttlSecondsAfterFinished:
                type: integer
                format: int32
                minimum: 0
              runningEstimate:
                type: string
              tasks:
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    replicas:
                      type: integer
                      format: int32
                      minimum: 0
                    minAvailable:
                      type: integer
                      format: int32
                      minimum: 0
                    template:
                      type: object
                      properties:
                        metadata:
                          type: object
                          properties:
                            name:
                              type: string
                            namespace:
                              type: string
                            uid:
                              type: string
                            resourceVersion:
                              type: string
                            generation:
                              type: integer
                              format: int64
                            creationTimestamp:
                              type: string
                              format: date-time
                            deletionTimestamp:
                              type: string
                              format: date-time
                            deletionGracePeriodSeconds:
                              type: integer
                              format: int64
                            labels:
                              type: object
                              additionalProperties:
                                type: string
                            annotations:
                              type: object
                              additionalProperties:
                                type: string
                            ownerReferences:
                              type: array
                              items:
                                type: object
                                properties:
                                  apiVersion:
                                    type: string
                                  kind:
                                    type: string
                                  name:
                                    type: string
                                  uid:
                                    type: string
                                  controller:
                                    type: boolean
                                  blockOwnerDeletion:
                                    type: boolean
                                x-kubernetes-preserve-unknown-fields: true
                            finalizers:
                              type: array
                              items:
                                type: string
                          x-kubernetes-preserve-unknown-fields: true
                        spec:
                          type: object
                          properties:
                            containers:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  image:
                                    type: string
                                  resources:
                                    type: object
                                    properties:
                                      requests:
                                        type: object
                                        additionalProperties:
                                          x-kubernetes-int-or-string: true
                                          anyOf:
                                          - type: integer
                                          - type: string
                                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                      limits:
                                        type: object
                                        additionalProperties:
                                          x-kubernetes-int-or-string: true
                                          anyOf:
                                          - type: integer
                                          - type: string
                                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  ports:
                                    type: array
                                    items:
                                      type: object
                                      properties:
                                        containerPort:
                                          type: integer
                                          format: int64
                                        hostPort:
                                          type: integer
                                          format: int64
                                        hostIP:
                                          type: string
                                        protocol:
                                          type: string
                                      x-kubernetes-preserve-unknown-fields: true
                                  restartPolicy:
                                    type: string
                                x-kubernetes-preserve-unknown-fields: true
                            initContainers:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  image:
                                    type: string
                                  resources:
                                    type: object
                                    properties:
                                      requests:
                                        type: object
                                        additionalProperties:
                                          x-kubernetes-int-or-string: true
                                          anyOf:
                                          - type: integer
                                          - type: string
                                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                      limits:
                                        type: object
                                        additionalProperties:
                                          x-kubernetes-int-or-string: true
                                          anyOf:
                                          - type: integer
                                          - type: string
                                          pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                    x-kubernetes-preserve-unknown-fields: true
                                  ports:
                                    type: array
                                    items:
                                      type: object
                                      properties:
                                        containerPort:
                                          type: integer
                                          format: int64
                                        hostPort:
                                          type: integer
                                          format: int64
                                        hostIP:
                                          type: string
                                        protocol:
                                          type: string
                                      x-kubernetes-preserve-unknown-fields: true
                                  restartPolicy:
                                    type: string
                                x-kubernetes-preserve-unknown-fields: true
                            resources:
                              type: object
                              properties:
                                requests:
                                  type: object
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                limits:
                                  type: object
                                  additionalProperties:
                                    x-kubernetes-int-or-string: true
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                              x-kubernetes-preserve-unknown-fields: true
                            overhead:
                              type: object
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                                anyOf:
                                - type: integer
                                - type: string
                                pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                            nodeName:
                              type: string
                            schedulerName:
                              type: string
                            nodeSelector:
                              type: object
                              additionalProperties:
                                type: string
                            affinity:
                              type: object
                              properties:
                                nodeAffinity:
                                  type: object
                                  properties:
                                    requiredDuringSchedulingIgnoredDuringExecution:
                                      type: object
                                      properties:
                                        nodeSelectorTerms:
                                          type: array
                                          items:
                                            type: object
                                            properties:
                                              matchExpressions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                              matchFields:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                      x-kubernetes-preserve-unknown-fields: true
                                    preferredDuringSchedulingIgnoredDuringExecution:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          weight:
                                            type: integer
                                            format: int64
                                          preference:
                                            type: object
                                            properties:
                                              matchExpressions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                              matchFields:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                        required:
                                        - weight
                                        x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                podAffinity:
                                  type: object
                                  properties:
                                    requiredDuringSchedulingIgnoredDuringExecution:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          topologyKey:
                                            type: string
                                          labelSelector:
                                            type: object
                                            properties:
                                              matchLabels:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              matchExpressions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                          namespaces:
                                            type: array
                                            items:
                                              type: string
                                          namespaceSelector:
                                            type: object
                                            properties:
                                              matchLabels:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              matchExpressions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                          matchLabelKeys:
                                            type: array
                                            items:
                                              type: string
                                          mismatchLabelKeys:
                                            type: array
                                            items:
                                              type: string
                                        required:
                                        - topologyKey
                                        x-kubernetes-preserve-unknown-fields: true
                                    preferredDuringSchedulingIgnoredDuringExecution:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          weight:
                                            type: integer
                                            format: int64
                                          podAffinityTerm:
                                            type: object
                                            properties:
                                              topologyKey:
                                                type: string
                                              labelSelector:
                                                type: object
                                                properties:
                                                  matchLabels:
                                                    type: object
                                                    additionalProperties:
                                                      type: string
                                                  matchExpressions:
                                                    type: array
                                                    items:
                                                      type: object
                                                      properties:
                                                        key:
                                                          type: string
                                                        operator:
                                                          type: string
                                                        values:
                                                          type: array
                                                          items:
                                                            type: string
                                                      required:
                                                      - key
                                                      - operator
                                                      x-kubernetes-preserve-unknown-fields: true
                                                x-kubernetes-preserve-unknown-fields: true
                                              namespaces:
                                                type: array
                                                items:
                                                  type: string
                                              namespaceSelector:
                                                type: object
                                                properties:
                                                  matchLabels:
                                                    type: object
                                                    additionalProperties:
                                                      type: string
                                                  matchExpressions:
                                                    type: array
                                                    items:
                                                      type: object
                                                      properties:
                                                        key:
                                                          type: string
                                                        operator:
                                                          type: string
                                                        values:
                                                          type: array
                                                          items:
                                                            type: string
                                                      required:
                                                      - key
                                                      - operator
                                                      x-kubernetes-preserve-unknown-fields: true
                                                x-kubernetes-preserve-unknown-fields: true
                                              matchLabelKeys:
                                                type: array
                                                items:
                                                  type: string
                                              mismatchLabelKeys:
                                                type: array
                                                items:
                                                  type: string
                                            required:
                                            - topologyKey
                                            x-kubernetes-preserve-unknown-fields: true
                                        required:
                                        - weight
                                        - podAffinityTerm
                                        x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                                podAntiAffinity:
                                  type: object
                                  properties:
                                    requiredDuringSchedulingIgnoredDuringExecution:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          topologyKey:
                                            type: string
                                          labelSelector:
                                            type: object
                                            properties:
                                              matchLabels:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              matchExpressions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                          namespaces:
                                            type: array
                                            items:
                                              type: string
                                          namespaceSelector:
                                            type: object
                                            properties:
                                              matchLabels:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              matchExpressions:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    key:
                                                      type: string
                                                    operator:
                                                      type: string
                                                    values:
                                                      type: array
                                                      items:
                                                        type: string
                                                  required:
                                                  - key
                                                  - operator
                                                  x-kubernetes-preserve-unknown-fields: true
                                            x-kubernetes-preserve-unknown-fields: true
                                          matchLabelKeys:
                                            type: array
                                            items:
                                              type: string
                                          mismatchLabelKeys:
                                            type: array
                                            items:
                                              type: string
                                        required:
                                        - topologyKey
                                        x-kubernetes-preserve-unknown-fields: true
                                    preferredDuringSchedulingIgnoredDuringExecution:
                                      type: array
                                      items:
                                        type: object
                                        properties:
                                          weight:
                                            type: integer
                                            format: int64
                                          podAffinityTerm:
                                            type: object
                                            properties:
                                              topologyKey:
                                                type: string
                                              labelSelector:
                                                type: object
                                                properties:
                                                  matchLabels:
                                                    type: object
                                                    additionalProperties:
                                                      type: string
                                                  matchExpressions:
                                                    type: array
                                                    items:
                                                      type: object
                                                      properties:
                                                        key:
                                                          type: string
                                                        operator:
                                                          type: string
                                                        values:
                                                          type: array
                                                          items:
                                                            type: string
                                                      required:
                                                      - key
                                                      - operator
                                                      x-kubernetes-preserve-unknown-fields: true
                                                x-kubernetes-preserve-unknown-fields: true
                                              namespaces:
                                                type: array
                                                items:
                                                  type: string
                                              namespaceSelector:
                                                type: object
                                                properties:
                                                  matchLabels:
                                                    type: object
                                                    additionalProperties:
                                                      type: string
                                                  matchExpressions:
                                                    type: array
                                                    items:
                                                      type: object
                                                      properties:
                                                        key:
                                                          type: string
                                                        operator:
                                                          type: string
                                                        values:
                                                          type: array
                                                          items:
                                                            type: string
                                                      required:
                                                      - key
                                                      - operator
                                                      x-kubernetes-preserve-unknown-fields: true
                                                x-kubernetes-preserve-unknown-fields: true
                                              matchLabelKeys:
                                                type: array
                                                items:
                                                  type: string
                                              mismatchLabelKeys:
                                                type: array
                                                items:
                                                  type: string
                                            required:
                                            - topologyKey
                                            x-kubernetes-preserve-unknown-fields: true
                                        required:
                                        - weight
                                        - podAffinityTerm
                                        x-kubernetes-preserve-unknown-fields: true
                                  x-kubernetes-preserve-unknown-fields: true
                              x-kubernetes-preserve-unknown-fields: true
                            tolerations:
                              type: array
                              items:
                                type: object
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    type: string
                                  value:
                                    type: string
                                  effect:
                                    type: string
                                x-kubernetes-preserve-unknown-fields: true
                            topologySpreadConstraints:
                              type: array
                              items:
                                type: object
                                properties:
                                  maxSkew:
                                    type: integer
                                    format: int64
                                  topologyKey:
                                    type: string
                                  whenUnsatisfiable:
                                    type: string
                                  labelSelector:
                                    type: object
                                    properties:
                                      matchLabels:
                                        type: object
                                        additionalProperties:
                                          type: string
                                      matchExpressions:
                                        type: array
                                        items:
                                          type: object
                                          properties:
                                            key:
                                              type: string
                                            operator:
                                              type: string
                                            values:
                                              type: array
                                              items:
                                                type: string
                                          required:
                                          - key
                                          - operator
                                          x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                  minDomains:
                                    type: integer
                                    format: int64
                                  nodeAffinityPolicy:
                                    type: string
                                  nodeTaintsPolicy:
                                    type: string
                                  matchLabelKeys:
                                    type: array
                                    items:
                                      type: string
                                required:
                                - maxSkew
                                - topologyKey
                                x-kubernetes-preserve-unknown-fields: true
                            schedulingGates:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                x-kubernetes-preserve-unknown-fields: true
                            resourceClaims:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  resourceClaimName:
                                    type: string
                                  resourceClaimTemplateName:
                                    type: string
                                x-kubernetes-preserve-unknown-fields: true
                            volumes:
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    type: string
                                  persistentVolumeClaim:
                                    type: object
                                    properties:
                                      claimName:
                                        type: string
                                    x-kubernetes-preserve-unknown-fields: true
                                  ephemeral:
                                    type: object
                                    properties:
                                      volumeClaimTemplate:
                                        type: object
                                        properties:
                                          metadata:
                                            type: object
                                            properties:
                                              name:
                                                type: string
                                              namespace:
                                                type: string
                                              uid:
                                                type: string
                                              resourceVersion:
                                                type: string
                                              generation:
                                                type: integer
                                                format: int64
                                              creationTimestamp:
                                                type: string
                                                format: date-time
                                              deletionTimestamp:
                                                type: string
                                                format: date-time
                                              deletionGracePeriodSeconds:
                                                type: integer
                                                format: int64
                                              labels:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              annotations:
                                                type: object
                                                additionalProperties:
                                                  type: string
                                              ownerReferences:
                                                type: array
                                                items:
                                                  type: object
                                                  properties:
                                                    apiVersion:
                                                      type: string
                                                    kind:
                                                      type: string
                                                    name:
                                                      type: string
                                                    uid:
                                                      type: string
                                                    controller:
                                                      type: boolean
                                                    blockOwnerDeletion:
                                                      type: boolean
                                                  x-kubernetes-preserve-unknown-fields: true
                                              finalizers:
                                                type: array
                                                items:
                                                  type: string
                                            x-kubernetes-preserve-unknown-fields: true
                                          spec:
                                            type: object
                                            properties:
                                              volumeName:
                                                type: string
                                              storageClassName:
                                                type: string
                                              accessModes:
                                                type: array
                                                items:
                                                  type: string
                                              resources:
                                                type: object
                                                properties:
                                                  requests:
                                                    type: object
                                                    additionalProperties:
                                                      x-kubernetes-int-or-string: true
                                                      anyOf:
                                                      - type: integer
                                                      - type: string
                                                      pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
                                                x-kubernetes-preserve-unknown-fields: true
                                              selector:
                                                type: object
                                                properties:
                                                  matchLabels:
                                                    type: object
                                                    additionalProperties:
                                                      type: string
                                                  matchExpressions:
                                                    type: array
                                                    items:
                                                      type: object
                                                      properties:
                                                        key:
                                                          type: string
                                                        operator:
                                                          type: string
                                                        values:
                                                          type: array
                                                          items:
                                                            type: string
                                                      required:
                                                      - key
                                                      - operator
                                                      x-kubernetes-preserve-unknown-fields: true
                                                x-kubernetes-preserve-unknown-fields: true
                                              volumeMode:
                                                type: string
                                              volumeAttributesClassName:
                                                type: string
                                            x-kubernetes-preserve-unknown-fields: true
                                        x-kubernetes-preserve-unknown-fields: true
                                    x-kubernetes-preserve-unknown-fields: true
                                x-kubernetes-preserve-unknown-fields: true
                            hostNetwork:
                              type: boolean
                            priority:
                              type: integer
                              format: int64
                            priorityClassName:
                              type: string
                            preemptionPolicy:
                              type: string
                            runtimeClassName:
                              type: string
                            restartPolicy:
                              type: string
                            activeDeadlineSeconds:
                              type: integer
                              format: int64
                            terminationGracePeriodSeconds:
                              type: integer
                              format: int64
                          x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-preserve-unknown-fields: true
                    policies:
                      type: array
                      items:
                        type: object
                        properties:
                          action:
                            type: string
                          event:
                            type: string
                          events:
                            type: array
                            items:
                              type: string
                          exitCode:
                            type: integer
                            format: int32
                          timeout:
                            type: string
                    maxRetry:
                      type: integer
                      format: int32
                      minimum: 0
                    dependsOn:
                      type: object
                      properties:
                        name:
                          type: array
                          items:
                            type: string
                        iteration:
                          type: string
                    partitionPolicy:
                      type: object
                      properties:
                        totalPartitions:
                          type: integer
                          format: int32
                          minimum: 1
                        partitionSize:
                          type: integer
                          format: int32
                          minimum: 1
                        minPartitions:
                          type: integer
                          format: int32
                          minimum: 0
                          default: 0
                        networkTopology:
                          type: object
                          properties:
                            mode:
                              type: string
                              default: hard
                              enum:
                              - hard
                              - soft
                            highestTierAllowed:
                              type: integer
                              format: int32
                              minimum: 0
                            highestTierName:
                              type: string
                    topologyPolicy:
                      type: string
              policies:
                type: array
                items:
                  type: object
                  properties:
                    action:
                      type: string
                    event:
                      type: string
                    events:
                      type: array
                      items:
                        type: string
                    exitCode:
                      type: integer
                      format: int32
                    timeout:
                      type: string
              plugins:
                type: object
                additionalProperties:
                  type: array
                  items:
                    type: string
              volumes:
                type: array
                items:
                  type: object
                  properties:
                    mountPath:
                      type: string
                    volumeClaimName:
                      type: string
                    volumeClaim:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
              networkTopology:
                type: object
                properties:
                  mode:
                    type: string
                    default: hard
                    enum:
                    - hard
                    - soft
                  highestTierAllowed:
                    type: integer
                    format: int32
                    minimum: 0
                  highestTierName:
                    type: string
          status:
            type: object
            properties:
              jobDependsOnList:
                type: array
                items:
                  type: string
          apiVersion:
            type: string
          kind:
            type: string
        description: A Job's spec, for JobFlows to run.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: numatopologies.nodeinfo.volcano.sh
spec:
  group: nodeinfo.volcano.sh
  names:
    kind: Numatopology
    listKind: NumatopologyList
    plural: numatopologies
    singular: numatopology
    shortNames:
    - numatopo
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {}
    additionalPrinterColumns:
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Policy
      type: string
      jsonPath: .spec.policies.TopologyManagerPolicy
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              policies:
                type: object
                additionalProperties:
                  type: string
              resReserved:
                type: object
                additionalProperties:
                  type: string
              numares:
                type: object
                additionalProperties:
                  type: object
                  properties:
                    allocatable:
                      type: string
                    capacity:
                      type: integer
                      format: int32
              cpuDetail:
                type: object
                additionalProperties:
                  type: object
                  properties:
                    numa:
                      type: integer
                      format: int32
                      minimum: 0
                    socket:
                      type: integer
                      format: int32
                      minimum: 0
                    core:
                      type: integer
                      format: int32
                      minimum: 0
              podAllocations:
                type: array
                items:
                  type: object
                  properties:
                    uid:
                      type: string
                    namespace:
                      type: string
                    name:
                      type: string
                    containerAllocations:
                      type: array
                      items:
                        type: object
                        properties:
                          name:
                            type: string
                          allocations:
                            type: object
                            additionalProperties:
                              type: string
          apiVersion:
            type: string
          kind:
            type: string
        description: The NUMA cells of the node of the same name, and which of their
          CPUs are free.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.lahar.dev
spec:
  group: lahar.dev
  names:
    kind: Reservation
    listKind: ReservationList
    plural: reservations
    singular: reservation
    shortNames:
    - resv
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Status
      type: string
      jsonPath: .status.phase
    - name: Start
      type: string
      jsonPath: .spec.start
    - name: Duration
      type: string
      jsonPath: .spec.duration
    - name: Queues
      type: string
      jsonPath: .spec.queues
    - name: Nodes
      type: integer
      jsonPath: .status.nodeCount
    - name: Late Jobs
      type: integer
      jsonPath: .status.lateJobCount
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        properties:
          metadata:
            type: object
          spec:
            type: object
            properties:
              start:
                type: string
                format: date-time
              duration:
                type: string
              nodeSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                        values:
                          type: array
                          items:
                            type: string
                      required:
                      - key
                      - operator
              resources:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  anyOf:
                  - type: integer
                  - type: string
                  pattern: ^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$
              queues:
                type: array
                items:
                  type: string
              notice:
                type: string
                default: 24h
              evict:
                type: boolean
            required:
            - start
            - duration
          status:
            type: object
            properties:
              phase:
                type: string
              message:
                type: string
              nodeCount:
                type: integer
                format: int32
              nodes:
                type: array
                items:
                  type: string
              lateJobCount:
                type: integer
                format: int32
              lateJobs:
                type: array
                items:
                  type: string
          apiVersion:
            type: string
          kind:
            type: string
        description: Keeps nodes for some queues, or for maintenance, during a window
          of time.
