"""A Job's phases, and the actions that policies and Commands take."""

PENDING = "Pending"
RUNNING = "Running"
RESTARTING = "Restarting"
ABORTING = "Aborting"
ABORTED = "Aborted"
COMPLETED = "Completed"
FAILED = "Failed"
TERMINATED = "Terminated"

ACTIVE = (PENDING, RUNNING)
FINAL = (COMPLETED, FAILED, TERMINATED)
AFTER_STOPPING = {ABORTING: ABORTED, "Completing": COMPLETED, "Terminating": TERMINATED}
STOPPED = frozenset({*AFTER_STOPPING, ABORTED, *FINAL})
"""Phases in which a Job has no PodGroup and wants no pod to run."""

RESTART_JOB = "RestartJob"
RESTART_TASK = "RestartTask"
RESTART_PARTITION = "RestartPartition"
RESTART_POD = "RestartPod"
RESUME_JOB = "ResumeJob"
TERMINATE_JOB = "TerminateJob"

STOPS = {"AbortJob": ABORTING, "CompleteJob": "Completing", TERMINATE_JOB: "Terminating"}
PARTIAL_RESTARTS = (RESTART_TASK, RESTART_PARTITION, RESTART_POD)
POLICY_ACTIONS = (*STOPS, RESTART_JOB, *PARTIAL_RESTARTS)
"""The actions that have an effect on a Pending or Running Job."""
