"""Label and annotation keys that more than one part of Lahar reads or writes."""

GROUP_NAME = "scheduling.k8s.io/group-name"
POD_QUEUE = "scheduling.volcano.sh/queue-name"

JOB_NAME = "volcano.sh/job-name"
JOB_NAMESPACE = "volcano.sh/job-namespace"
QUEUE_NAME = "volcano.sh/queue-name"
TASK_SPEC = "volcano.sh/task-spec"
TASK_INDEX = "volcano.sh/task-index"
PARTITION_ID = "volcano.sh/partition-id"
PREEMPTABLE = "volcano.sh/preemptable"
COOLDOWN_TIME = "volcano.sh/cooldown-time"
GPU_INDEX = "volcano.sh/gpu-index"
NODEGROUP = "volcano.sh/nodegroup-name"
NODEGROUP_LIMITS = "volcano.sh/nodegroup-resource-limits"

TIME_LIMIT = "lahar.dev/time-limit"
CAPABILITY_BY_LABEL = "lahar.dev/capability-by-node-label"
