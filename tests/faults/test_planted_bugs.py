"""The harness notices bugs that are planted on purpose.

The scheduler's own checker is off, so it is the audit that must catch each of them.
"""

import re

import pytest

from lahar.api.writes import Failure, Refusal
from lahar.cluster.cards import CardTable
from lahar.cluster.intake.objects import Intake
from lahar.cluster.model.queues import Queue
from lahar.controllers.agenda import Agenda
from lahar.controllers.store import Store
from lahar.scheduler.binding.dispatch import Dispatcher
from lahar.scheduler.cycle.job_sync import Roster
from tests.faults.audit import BrokenPromiseError
from tests.faults.link import FAIR, Weather
from tests.faults.trial import VETOED, Trial


def nothing(*arguments):
    return None


def an_unanswered_bind_is_taken_as_refused(patch):
    settle = Dispatcher.settle

    def doubting(self, write, refusal, now):
        settle(self, write, refusal and Refusal(Failure.DENIED, refusal.message), now)

    patch(Dispatcher, "settle", doubting)


def a_lost_bind_is_never_sent_again(patch):
    patch(Dispatcher, "_resend", nothing)


def a_torn_gang_is_never_released(patch):
    patch(Roster, "_release", nothing)


def shares_of_cards_are_not_counted(patch):
    patch(CardTable, "count", nothing)


def a_queue_forgets_what_it_has_in_use(patch):
    patch(Queue, "committed", lambda self, resource: 0)


def a_deleted_job_is_remembered(patch):
    patch(Intake, "discard_if_gone", nothing)


def the_controllers_never_retry_a_write(patch):
    patch(Agenda, "_retry", nothing)


def the_controllers_miss_deletions(patch):
    patch(Store, "remove", nothing)


LOSSY, UNANSWERED = Weather(lost=0.4), Weather(unanswered=0.8, lags=(8,))
BUGS = [
    (an_unanswered_bind_is_taken_as_refused, UNANSWERED, "overbooks|given out twice"),
    (a_lost_bind_is_never_sent_again, LOSSY, "never finishes"),
    (a_torn_gang_is_never_released, FAIR, "pods bound since"),
    (shares_of_cards_are_not_counted, FAIR, "overbooks card"),
    (a_queue_forgets_what_it_has_in_use, FAIR, "overbooks .* of queue"),
    (a_deleted_job_is_remembered, FAIR, "kept by Scheduler"),
    (the_controllers_never_retry_a_write, LOSSY, "never finishes"),
    (the_controllers_miss_deletions, FAIR, "kept by Controllers|never finishes"),
]


def failure(seed, weather):
    try:
        trial = Trial(seed, validate=False, weather=weather)
        trial.vetoed = VETOED
        trial.run()
    except BrokenPromiseError as error:
        return str(error)
    return ""


@pytest.mark.parametrize(("plant", "weather", "symptom"), BUGS, ids=[b[0].__name__ for b in BUGS])
def test_a_planted_bug_is_caught(monkeypatch, plant, weather, symptom):
    plant(monkeypatch.setattr)
    seed = next((seed for seed in range(500) if re.search(symptom, failure(seed, weather))), None)
    assert seed is not None

    monkeypatch.undo()
    assert failure(seed, weather) == ""
