"""A Volcano Job runs each pod to success once, and fails only by its own failures."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from lahar.api import keys, templates
from lahar.api.batch import Job
from lahar.api.bus import Command
from lahar.api.pod import Pod
from tests.faults.promises import require

_KILLED_BY_REBOOT = 255


@dataclass
class _History:
    phase: str = ""
    pods: set = field(default_factory=set)
    """The uids of all that it has had."""
    ended: set = field(default_factory=set)
    failed: int = 0
    deleted: int = 0
    """How many pods a user deleted before their end."""
    names: set = field(default_factory=set)
    succeeded: set = field(default_factory=set)
    """The names of the pods that have succeeded since it last restarted."""
    dropped: set = field(default_factory=set)
    """The names that scaling has removed at some time."""
    commands: Counter = field(default_factory=Counter)


class Jobs:
    def __init__(self, store):
        self._store = store
        self._histories = defaultdict(_History)
        self._removed = set()
        store.watch(Job, self._job_changed)
        store.watch(Pod, self._pod_changed)
        store.watch(Command, self._command_changed)

    def removed_by_lahar(self, uid):
        """The scheduler is about to evict this pod, or the controllers to delete it."""
        self._removed.add(uid)

    def succeeded(self, job):
        """The names of the pods that it need not run again."""
        return self._histories[job.metadata.uid].succeeded

    def check_dependent_tasks(self):
        """Each starts whole, if the Job's minimum covers it. Losses and edits may split it."""
        for entry in self._store.table(Job).values():
            job, pods = entry.obj, [each.obj for each in self._store.dependents(entry.obj, Pod)]
            history, tasks = self._histories[job.metadata.uid], job.spec.tasks
            intact = len(pods) == len(history.pods) and not history.failed
            covered = job.spec.min_available >= sum(map(templates.task_minimum, tasks))
            for task in tasks if intact and covered and job.metadata.generation == 1 else ():
                own = [pod for pod in pods if pod.metadata.labels[keys.TASK_SPEC] == task.name]
                bound = sum(bool(pod.spec.node_name) for pod in own)
                whole = not (task.depends_on and 0 < bound < task.min_available)
                require(whole, f"only {bound} pods of task {task.name} of {job.key} have started")

    def _command_changed(self, entry):
        job = self._store.table(Job).get(f"default/{entry.obj.target.name}")
        if job and not entry.gone:
            self._histories[job.obj.metadata.uid].commands[entry.obj.action] += 1

    def _job_changed(self, entry):
        job = entry.obj
        history, state = self._histories[job.metadata.uid], job.status.state
        names = {
            templates.pod_identity(job, number, index)[0]
            for number, task in enumerate(job.spec.tasks)
            for index in range(task.replicas)
        }
        history.dropped |= history.names - names
        history.names = names
        if state.phase == history.phase:
            return
        history.phase = state.phase
        if state.phase == "Restarting" and state.reason != "ResumeJob":
            history.succeeded.clear()
        elif state.phase == "Failed":
            retries = history.deleted
            own = history.failed or retries >= job.spec.max_retry
            require(
                own, f"{job.key} is Failed after {retries} failures of its own: {state.message}"
            )
        elif state.phase in ("Terminating", "Terminated"):
            asked = history.commands["TerminateJob"]
            require(asked, f"{job.key} is terminated, and nobody asked for it: {state.message}")

    def _pod_changed(self, entry):
        pod, owner = entry.obj, self._store.controller_of(entry.obj)
        if owner is None or type(owner.obj) is not Job:
            return
        history, name, uid = self._histories[owner.obj.metadata.uid], pod.ref.name, pod.ref.uid
        if uid not in history.pods:
            history.pods.add(uid)
            again = name in history.succeeded - history.dropped
            history.succeeded.discard(name)
            require(not again, f"{pod.key} is created again after its success")
            require(name in history.names | history.dropped, f"{pod.key} is beyond the replicas")
        elif uid in self._removed or uid in history.ended:
            return
        elif pod.finished or pod.terminating or entry.gone:
            history.ended.add(uid)
            if pod.status.condition("DisruptionTarget"):
                return
            if pod.terminating or entry.gone:
                history.deleted += 1
            elif pod.status.phase == "Failed":
                history.failed += _failed_by_itself(pod)
            elif history.phase != "Restarting":
                history.succeeded.add(name)


def _failed_by_itself(pod):
    """And not because its kubelet rejected it, or its node was rebooted."""
    endings = (each.state.terminated for each in pod.status.container_statuses)
    rebooted = any(each and each.exit_code == _KILLED_BY_REBOOT for each in endings)
    return pod.status.reason in ("", "DeadlineExceeded") and not rebooted
