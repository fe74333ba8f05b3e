"""Creating a Job's pods: the required ones first, and none of them unless all can be had."""

from collections.abc import Collection
from functools import partial
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from lahar.api.batch import FAILED_CREATE, NO_PRIORITY_CLASS, OVER_QUOTA, Job
from lahar.api.core import SYSTEM_PRIORITIES
from lahar.api.meta import Ref, seconds
from lahar.api.pod import Pod, PodSpec
from lahar.controllers.agenda import Ticket
from lahar.controllers.jobs.context import Context
from lahar.controllers.jobs.gang import required_pods
from lahar.controllers.jobs.indexes import Indexes, ascending
from lahar.controllers.jobs.plan import Task
from lahar.controllers.jobs.pods import pod_creation
from lahar.controllers.jobs.progress import may_start
from lahar.controllers.jobs.quotas import Ledger, Need, Waiter, shortage
from lahar.controllers.jobs.roster import OUT_OF_SYNC, Roster
from lahar.controllers.objects import amend

MAX_DENIALS = 15
"""A Job with nothing running is terminated when one of its pods is denied more often in a row,
unless a ResourceQuota may be the cause."""
_LONGEST_PAUSE = 300.0
_PATIENCE = 5.0
"""How long part of a gang keeps its quota. The watches of pods and of quotas are not in step."""


class Obstacle(NamedTuple):
    """Why pods that the Job needs cannot be created, as its `status.state` says it."""

    reason: str
    message: str


class Denial(NamedTuple):
    message: str
    times: int


class Lack(NamedTuple):
    """How many pods a task lacks, those whose creation is under way included."""

    task: Task
    required: int
    optional: int
    startable: bool


class Creation:
    def __init__(self, context: Context, job: Job) -> None:
        self._context, self._agenda = context, context.agenda
        self._namespace, self._name, self._key = job.metadata.namespace, job.metadata.name, job.key
        self.under_way: dict[str, Indexes] = {}
        """By task."""
        self.obstacle: Obstacle | None = None
        self.given_up = ""
        """Why pods cannot be created, once that is beyond hope."""
        self._denials: dict[str, Denial] = {}
        """By task, until one of its pods gets through."""
        self._windows: dict[str, int] = {}
        """For tasks whose pods were denied, how many creations may be under way at once."""
        self._admitted: dict[str, PodSpec] = {}
        """By task, a pod as the API server stored it: webhooks and LimitRanges add to templates."""
        self._withdrawals = 0
        self._paused_until = 0.0
        self._blocked_since = 0.0

    def note(self, task: str, pod: Pod) -> None:
        self._admitted[task] = pod.spec

    def forget_templates(self) -> None:
        self._admitted.clear()

    def pause(self, until: float) -> None:
        self._paused_until = max(self._paused_until, until)

    def stand_by(self) -> None:
        """The Job wants no pods for the time being."""
        self.obstacle, self.given_up = None, ""
        self._context.quotas.leave(self._namespace, self._key)

    def provide(self, job: Job, roster: Roster, pods: Collection[Pod], group: str | None) -> None:
        """Create what is missing. With no `group` to join yet, only look for obstacles."""
        lacks = self._lacks(roster)
        if not lacks:
            self._denials.clear()
            self.stand_by()
            return
        running = any(tally.running for tally in roster.tallies.values())
        if running:
            self.given_up, self._withdrawals = "", 0  # there is work to lose
        ledger = self._context.quotas.ledgers.get(self._namespace)
        due = [lack for lack in lacks if lack.required and lack.startable]
        obstacle = self._missing_class(job, [lack.task for lack in lacks if lack.required])
        asking = group or job.status.state.reason == OVER_QUOTA
        if ledger and asking and (running or not obstacle):
            obstacle = self._claim(job, roster, ledger, lacks, running=running) or obstacle
        else:
            self._context.quotas.leave(self._namespace, self._key)
        denied = [lack for lack in due if lack.task.name in self._denials]
        if group is None or (denied and not running):
            self._context.quotas.claim(self._namespace, self._key, {})
        if obstacle:
            # The cause is known, and its end will bring the Job back at once.
            self._end_pauses()
            self._denials.clear()
            self._agenda.warn(job.ref, obstacle.reason, obstacle.message)
        elif denied:
            obstacle = Obstacle(FAILED_CREATE, self._denials[denied[0].task.name].message)
        if self.obstacle is None:
            self._blocked_since = self._agenda.now
        self.obstacle = obstacle
        if ledger and obstacle and due and not running:
            self._withdraw(roster, pods)
        if group is None or (obstacle and obstacle.reason != FAILED_CREATE):
            return
        if ledger:
            if self._key in ledger.invited:
                ledger.invited.remove(self._key)
                self._end_pauses()
            if self._denials:
                ledger.denied.setdefault(self._key)
            if roster.doomed:
                return  # new pods could complete a gang with those that are being given back
        if self._agenda.now < self._paused_until:
            self._agenda.wake_at(self._paused_until)
            return
        # Until a pod that was denied gets through, its siblings would only take up quota.
        for lack in denied[:1] if denied and not running else due:
            self._create(job, roster, lack.task, lack.required, group)
        if not obstacle and not (ledger and (due or roster.leaving)):
            self._create_optional(job, roster, ledger, lacks, group)

    def _lacks(self, roster: Roster) -> list[Lack]:
        lacks, minimums = [], None
        for name, task in roster.plan.tasks.items():
            there = task.wanted & (roster.tallies[name].present | roster.succeeded(name))
            if there != task.wanted:
                minimums = minimums or required_pods(roster.plan, self._context.priority)
                required = max(0, minimums[name] - there.bit_count())
                optional = task.spec.replicas - there.bit_count() - required
                lacks.append(Lack(task, required, optional, may_start(roster, task)))
        return lacks

    def _missing_class(self, job: Job, tasks: list[Task]) -> Obstacle | None:
        for task in tasks:
            name = task.pod.priority_class_name or job.spec.priority_class_name
            if (
                name
                and name not in self._context.priority_classes
                and name not in SYSTEM_PRIORITIES
            ):
                message = (
                    f"PriorityClass {name[:253]}, which task {task.name} names, does not exist"
                )
                return Obstacle(NO_PRIORITY_CLASS, message)
        return None

    def _spec(self, job: Job, task: Task) -> PodSpec:
        name = task.pod.priority_class_name or job.spec.priority_class_name
        spec = self._admitted.get(task.name, task.pod)
        return replace(spec, priority_class_name=name or self._context.default_priority_class())

    def _claim(
        self, job: Job, roster: Roster, ledger: Ledger, lacks: list[Lack], *, running: bool
    ) -> Obstacle | None:
        """Claim quota for the required pods, or else get in line for it."""
        quotas, pods = self._context.quotas, [(self._spec(job, each.task), each) for each in lacks]
        whole = ledger.need((spec, lack.required) for spec, lack in pods)
        first = ledger.need((spec, lack.required) for spec, lack in pods if lack.startable)
        # Tasks that the quota could never hold all at once may still run one after another.
        need = first if shortage(whole, ledger.hard) else whole
        room = ledger.room(self._key)
        if shortage(need, room) and any(tally.present for tally in roster.tallies.values()):
            need = first if running or not first else need
        # A running Job does not wait for claims. Nor is a claim judged again while the quota
        # is being charged for its pods.
        granted = self._key in ledger.claims and self.under_way and not self._denials
        limit = None if granted else shortage(need, ledger.free if running else room)
        if limit is None:
            quotas.wait(self._namespace, self._key, None)
            quotas.claim(self._namespace, self._key, need)
            return None
        quotas.claim(self._namespace, self._key, {})
        self._await_room(job, need, optional=False)
        return Obstacle(OVER_QUOTA, ledger.describe(limit, need))

    def _await_room(self, job: Job, need: Need, *, optional: bool) -> None:
        priority = self._context.priority(job.spec.priority_class_name)
        created = seconds(job.metadata.creation_timestamp)
        waiter = Waiter(optional, -priority, created, self._key, tuple(need.items()))
        self._context.quotas.wait(self._namespace, self._key, waiter)

    def _create_optional(
        self, job: Job, roster: Roster, ledger: Ledger | None, lacks: list[Lack], group: str
    ) -> None:
        lacks = [lack for lack in lacks if lack.optional and lack.startable]
        room = ledger.room() if ledger else {}
        for lack in lacks:
            count = lack.optional
            if ledger:
                each = ledger.need([(self._spec(job, lack.task), 1)])
                fit = (max(0, room[limit]) // amount for limit, amount in each.items())
                count = min(count, min(fit, default=count))
                room |= {limit: room[limit] - count * amount for limit, amount in each.items()}
                claim = ledger.claims.get(self._key, {})
                more = {
                    limit: claim.get(limit, 0) + count * n for limit, n in each.items() if count
                }
                self._context.quotas.claim(self._namespace, self._key, claim | more)
                if count < lack.optional and (limit := shortage(each, room)):
                    self._await_room(job, each, optional=True)
                    message = (
                        f"{ledger.describe(limit, each)}; task {lack.task.name} has fewer pods"
                    )
                    self._agenda.warn(job.ref, OVER_QUOTA, message)
            self._create(job, roster, lack.task, lack.required + count, group)

    def _create(self, job: Job, roster: Roster, task: Task, count: int, group: str) -> None:
        """Have `count` of the task's missing pods under way, lowest index first."""
        name, scheduler = task.name, self._context.default_scheduler
        under_way = self.under_way.get(name, 0)
        missing = task.wanted & ~(roster.tallies[name].present | roster.succeeded(name) | under_way)
        more = min(count, self._windows.get(name, count)) - under_way.bit_count()
        for index in islice(ascending(missing), max(0, more)):
            if not self._agenda.afford():
                return
            write = pod_creation(job, roster, task, index, group, scheduler)
            done = partial(self._done, name, index, name in self._denials)
            if not self._agenda.send(write, job.ref, then=done, denied=partial(self._denied, name)):
                return
            self.under_way[name] = self.under_way.get(name, 0) | 1 << index

    def _denied(self, task: str, ticket: Ticket) -> None:
        assert ticket.refusal
        # Its siblings would be denied too: try one at a time, and more as they get through.
        self._windows[task] = 1
        message = f"Cannot create Pod {ticket.target.name}: {ticket.refusal.message[:1000]}"
        if task not in self._denials or ticket.denials > self._denials[task].times:
            self._denials[task] = Denial(message, ticket.denials)
        if ticket.denials > MAX_DENIALS and self._namespace not in self._context.quotas.ledgers:
            self.given_up = message

    def _done(self, task: str, index: int, after_denial: bool, ticket: Ticket) -> None:
        self.under_way[task] &= ~(1 << index)
        if not self.under_way[task]:
            del self.under_way[task]
        if task in self._windows and not ticket.refusal:
            self._windows[task] += 1
            if after_denial and task in self._denials:
                del self._denials[task]
                self.given_up = ""
                self._context.quotas.invite_next(self._namespace)

    def _end_pauses(self) -> None:
        for task in self._denials:
            for index in list(ascending(self.under_way.get(task, 0))):
                self._agenda.end_pause(self._pod(task, index))

    def _pod(self, task: str, index: int) -> Ref:
        return Ref(Pod, self._namespace, f"{self._name}-{task}-{index}")

    def _withdraw(self, roster: Roster, pods: Collection[Pod]) -> None:
        """Give back the pods of a gang that cannot be completed, for others to use their quota."""
        if not any(tally.pending for tally in roster.tallies.values()):
            return
        if self._agenda.now < self._blocked_since + _PATIENCE:
            self._agenda.wake_at(self._blocked_since + _PATIENCE)
            return
        for task, indexes in self.under_way.items():
            if not all(self._agenda.denied(self._pod(task, each)) for each in ascending(indexes)):
                return  # the gang may yet be completed
        live = [pod for pod in pods if not (pod.finished or pod.metadata.name in roster.leaving)]
        if any(pod.spec.node_name for pod in live):
            return
        # The roster deletes pods that have this mark, and no policy fires for them.
        mark = {"metadata": {"annotations": {OUT_OF_SYNC: "true"}}}
        marked = [amend(self._agenda, pod, mark) for pod in live]
        if any(marked) and self._agenda.now >= self._paused_until:
            pause = min(2.0 ** min(self._withdrawals, 10), _LONGEST_PAUSE)
            self._paused_until = self._agenda.now + pause
            self._withdrawals += 1
