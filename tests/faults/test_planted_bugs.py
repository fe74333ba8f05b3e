"""The fault simulation notices bugs that are planted on purpose."""

import re
from typing import NamedTuple

import pytest

from lahar.api.writes import Failure, Refusal
from lahar.cluster import usable
from lahar.cluster.intake import objects, pods
from lahar.cluster.model.job import Job
from lahar.cluster.model.queues import Queue
from lahar.controllers.groups import GroupController
from lahar.controllers.jobs.status_writer import StatusWriter
from lahar.controllers.store import Store
from lahar.controllers.workqueue import WorkQueue
from lahar.scheduler.allocators.gpus import cards
from lahar.scheduler.binding.dispatch import Dispatcher
from lahar.scheduler.cycle import placeholders
from lahar.scheduler.cycle.partly_bound import PartlyBound
from lahar.scheduler.queueing.hints import FreeRoom
from lahar.scheduler.rules.foreign_nominations import ForeignNominations
from tests.faults.features import Feature
from tests.faults.link import FAIR, Weather
from tests.faults.trial import VETOED, Trial


def nothing(*arguments):
    return None


def an_unanswered_bind_is_taken_as_refused(patch):
    settle = Dispatcher.settle

    def doubting(self, write, refusal, now):
        settle(self, write, refusal and Refusal(Failure.DENIED, refusal.message), now)

    patch.setattr(Dispatcher, "settle", doubting)


def a_lost_bind_is_never_sent_again(patch):
    patch.setattr(Dispatcher, "_resend", nothing)


def a_partly_bound_gang_is_never_released(patch):
    patch.setattr(PartlyBound, "_release", nothing)


def shares_of_cards_are_not_counted(patch):
    patch.setattr(cards.CardTable, "count", nothing)


def a_card_is_given_out_both_whole_and_in_shares(patch):
    patch.setattr(cards, "offered_twice", nothing)


def a_queue_forgets_what_it_has_in_use(patch):
    patch.setattr(Queue, "committed", lambda self, resource: 0)


def the_pods_of_a_deleted_group_count_against_no_queue(patch):
    read_spec = objects.Intake._read_spec

    def forgetting(self, job, now):
        if job.group is None and job.queue:
            with self.pods.recounting(list(job.tasks.values()), now):
                del job.queue.jobs[job]
                job.queue = None
        read_spec(self, job, now)

    patch.setattr(objects.Intake, "_read_spec", forgetting)
    patch.setattr(pods, "_queue_named_by", lambda pod: "")


def a_group_with_no_pods_keeps_its_quota(patch):
    patch.setattr(Job, "pods_gone", False)


def guarantees_count_cordoned_nodes(patch):
    patch.setattr(usable.UsableRoom, "_open_nodes", lambda self, _: self._nodes.present * 1)


def the_nomination_of_another_scheduler_is_ignored(patch):
    patch.setattr(ForeignNominations, "filter", lambda self, task: ())


def no_room_is_kept_for_dependent_tasks(patch):
    patch.setattr(placeholders, "dependent_minimums", lambda job: {})


def the_edit_of_a_running_group_wakes_nobody(patch):
    patch.setattr(objects, "_eviction_terms", nothing)


def free_room_wakes_nobody(patch):
    patch.setattr(FreeRoom, "may_help", nothing)


def a_deleted_job_is_remembered(patch):
    patch.setattr(objects.Intake, "discard_if_gone", nothing)


def an_eviction_uses_up_a_retry(patch):
    store = StatusWriter.write_phase

    def charging(self, decision, *rest):
        store(self, decision._replace(free=False), *rest)

    patch.setattr(StatusWriter, "write_phase", charging)


def an_automatic_group_keeps_its_first_template(patch):
    patch.setattr(GroupController, "_update", lambda *_: True)


def the_controllers_never_retry_a_write(patch):
    patch.setattr(WorkQueue, "_retry", nothing)


def the_controllers_miss_deletions(patch):
    patch.setattr(Store, "remove", nothing)


class Hunt(NamedTuple):
    """Where to look for a bug."""

    symptom: str
    first_seed: int = 0
    """It only saves time: the seeds after it are tried too."""
    features: tuple = ()
    weather: Weather = FAIR
    vetoes: bool = False
    validate: bool = False
    """Unless the scheduler's own checker is on, it is the audit that must notice."""


LOSSY, UNANSWERED = Weather(lost=0.4), Weather(unanswered=0.8, lags=(8,))
WAITS = "waits, though it fits"
OVERSLEPT = f"no hint woke it|took a restart|{WAITS}"
BUGS = {
    an_unanswered_bind_is_taken_as_refused: Hunt("overbooks", 3, weather=UNANSWERED),
    a_lost_bind_is_never_sent_again: Hunt(WAITS, 0, weather=LOSSY),
    a_partly_bound_gang_is_never_released: Hunt("pods bound since", 4, vetoes=True),
    shares_of_cards_are_not_counted: Hunt("overbooks card", 0, (Feature.CARDS,)),
    a_card_is_given_out_both_whole_and_in_shares: Hunt("whole and shared", 1, (Feature.CARDS,)),
    a_queue_forgets_what_it_has_in_use: Hunt("overbooks .* of queue", 3),
    the_pods_of_a_deleted_group_count_against_no_queue: Hunt("of queue", 3),
    a_group_with_no_pods_keeps_its_quota: Hunt(WAITS, 17, (Feature.OWNERS,)),
    guarantees_count_cordoned_nodes: Hunt("guaranteed", 37, (Feature.GUARANTEES,), validate=True),
    the_nomination_of_another_scheduler_is_ignored: Hunt(
        "nominated", 14, (Feature.OTHERS,), validate=True
    ),
    no_room_is_kept_for_dependent_tasks: Hunt("pods of task", 13, (Feature.DEPENDS_ON,)),
    the_edit_of_a_running_group_wakes_nobody: Hunt(OVERSLEPT, 3502),
    free_room_wakes_nobody: Hunt(OVERSLEPT, 0, validate=True),
    a_deleted_job_is_remembered: Hunt("kept by Scheduler", 0),
    an_eviction_uses_up_a_retry: Hunt("is Failed after", 9),
    an_automatic_group_keeps_its_first_template: Hunt("is stale", 1, (Feature.OWNERS,)),
    the_controllers_never_retry_a_write: Hunt(f"{WAITS}|no PodGroup", 0, weather=LOSSY),
    the_controllers_miss_deletions: Hunt(f"kept by Controllers|{WAITS}", 2),
}


def failure(seed, hunt):
    try:
        trial = Trial(seed, validate=hunt.validate, weather=hunt.weather, features=hunt.features)
        trial.vetoed = VETOED if hunt.vetoes else set()
        trial.run()
    except AssertionError as error:
        return str(error)
    return ""


@pytest.mark.parametrize("plant", BUGS, ids=lambda plant: plant.__name__)
def test_a_planted_bug_is_caught(monkeypatch, plant):
    plant(monkeypatch)
    hunt = BUGS[plant]
    seeds = range(hunt.first_seed, hunt.first_seed + 1000)
    seed = next((seed for seed in seeds if re.search(hunt.symptom, failure(seed, hunt))), None)
    assert seed is not None
    print(f"Caught by seed {seed}")

    monkeypatch.undo()
    assert failure(seed, hunt) == ""
