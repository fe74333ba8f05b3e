"""Rules for the policies of a Job or a task."""

from lahar.admission import fields
from lahar.admission.fields import deny
from lahar.api.batch import Policy

_EVENTS = (
    *("*", "PodFailed", "PodEvicted", "PodPending"),
    *("TaskCompleted", "TaskFailed", "Unknown", "JobUpdated"),
)
_ACTIONS = (
    *("RestartJob", "RestartTask", "RestartPod", "RestartPartition"),
    *("AbortJob", "TerminateJob", "CompleteJob", "ResumeJob"),
)


def check_policies(path: str, policies: tuple[Policy, ...]) -> None:
    if not policies:
        return
    all_events: list[str] = []
    for index, policy in enumerate(policies):
        place = f"{path}[{index}]"
        events = list(dict.fromkeys(filter(None, (policy.event, *policy.events))))
        if bool(events) == (policy.exit_code is not None):
            deny(place, "set either an event or an exitCode")
        if policy.exit_code == 0:
            deny(f"{place}.exitCode", "0 is not a failure")
        for event in events:
            fields.one_of(f"{place}.event", event, _EVENTS)
        fields.one_of(f"{place}.action", policy.action, _ACTIONS)
        if policy.timeout:
            fields.duration(f"{place}.timeout", policy.timeout)
        all_events += events
    fields.distinct(path, "event", all_events)
    fields.distinct(path, "exitCode", (str(each.exit_code) for each in policies if each.exit_code))
    if "*" in all_events and len(all_events) > 1:
        deny(path, "event '*' cannot be combined with other events")
