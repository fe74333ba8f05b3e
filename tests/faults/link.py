"""A connection on which everything that the Decider contract allows does happen."""

import math
from collections import Counter, deque
from dataclasses import dataclass

from lahar.api.writes import Event, Failure, Refusal
from lahar.sim.apiserver.link import Link


@dataclass(frozen=True)
class Weather:
    """Chances for each event, write or step, and the delays to draw from."""

    lags: tuple[float, ...] = (0,)
    delays: tuple[float, ...] = (0,)
    """Of a write, and again of its answer."""
    denied: float = 0
    lost: float = 0
    unanswered: float = 0
    repeats: float = 0
    relists: float = 0
    crashes: float = 0
    outages: tuple[float, ...] = (0,)
    """How long a successor only watches, as a standby does, before it steps."""


FAIR = Weather()


def random_weather(rng):
    """Each fault is absent from half the seeds, so that it does not hide what the others do."""

    def chance(*choices):
        return rng.choice(choices) if rng.random() < 0.5 else 0

    return Weather(
        lags=rng.choice([(0,), (0, 0, 0, 1), (0, 0, 0, 0, 8), (3,)]),
        delays=rng.choice([(0,), (0,), (0, 0, 1), (0, 0, 0, 5)]),
        denied=chance(0.05, 0.2),
        lost=chance(0.05, 0.2),
        unanswered=chance(0.05, 0.3),
        repeats=chance(0.2),
        relists=chance(0.05, 0.3),
        crashes=chance(0.05, 0.25),
        outages=(0, 0, 15),
    )


class FaultyLink(Link):
    """Each kind's watch keeps its order, and so do the writes to each object. Nothing else does.

    `successor` makes the decider that takes over after a crash.
    """

    def __init__(self, decider, store, server, *, rng, weather, successor):
        self.rng, self.weather, self.successor = rng, weather, successor
        self.counts = Counter()
        self.now = self.steps_from = -math.inf
        super().__init__(decider, store, server)
        for kind in decider.watches:
            store.watch(kind, self._note)

    def connect(self, decider):
        super().connect(decider)
        self.known = {kind: {} for kind in decider.watches}
        """What the decider has been shown, by kind and key."""
        self._events = {}
        self._unlisted = list(decider.watches)
        self._on_the_way = {}
        self._answers = []
        self._step_at = -math.inf
        self._fresh = True

    def crash(self, outage=0):
        """Whatever has not reached the server yet is lost with the process."""
        self.connect(self.successor())
        self.steps_from = self._server_time() + outage

    def wake(self):
        self.wake_at = self._step_at = -math.inf

    def step(self, now):
        self.now, writes = now, []
        self._arrive(now)
        self.deliver(now)
        if max(self._step_at, self.steps_from) <= now:
            writes = self._step(now)
        self.wake_at = min(
            max(self._step_at, self.steps_from),
            *(line[0][0] for lines in (self._events, self._on_the_way) for line in lines.values()),
            *(answer[0] for answer in self._answers),
            math.inf,
        )
        return writes

    def deliver(self, now):
        self._changed.clear()
        if self._events and self._happens("relists"):
            self._unlisted.append(self.rng.choice(list(self._events)))
        kinds, self._unlisted = self._unlisted, []
        for kind in self._shuffled(kinds):
            self._list(kind, now)
        # A new leader catches up before it decides anything.
        until = math.inf if self._fresh and self.steps_from <= now else now
        answers_first = self.rng.random() < 0.5
        if answers_first:
            self._answer(now)
        for kind in self._shuffled(self._events):
            events = self._events[kind]
            while events and (events[0][0] <= until or until == math.inf):
                self._show(*events.popleft()[1:], now)
            if not events:
                del self._events[kind]
        if not answers_first:
            self._answer(now)

    def carry_out(self, write, now):
        if type(write) is Event:
            self._server.write(write)
            return
        fate = next((f for f in ("denied", "lost", "unanswered") if self._happens(f)), "fine")
        arrival = now + self.rng.choice(self.weather.delays)
        line = self._on_the_way.setdefault(write.target[:3], deque())
        line.append((arrival, write, fate))
        if fate == "unanswered":  # it may time out before it has even arrived
            self._reply(write, Refusal(Failure.UNKNOWN, fate), now)

    def apply(self, write, fate):
        """The write reaches the server. Returns the answer."""
        if fate in ("denied", "lost"):
            return Refusal(Failure.DENIED if fate == "denied" else Failure.UNKNOWN, fate)
        return self._server.write(write)

    def _step(self, now):
        writes, wake_at = self.decider.step(now)
        self._step_at, self._fresh = math.inf if wake_at is None else wake_at, False
        crashing = bool(writes) and self._happens("crashes")
        for write in writes[: self.rng.randint(0, len(writes))] if crashing else writes:
            self.carry_out(write, now)
        self._arrive(now)
        if crashing:
            self.crash(self.rng.choice(self.weather.outages))
            self.deliver(now)
        return writes

    def _note(self, entry):
        due = self._server_time() + self.rng.choice(self.weather.lags)
        events = self._events.setdefault(type(entry.obj), deque())
        events.append((due, entry.obj, entry.gone))

    def _server_time(self):
        return self._store._clock.now

    def _list(self, kind, now):
        """What came and went unseen is never shown, and a namesake comes with no deletion."""
        self._events.pop(kind, None)
        table, known = self._store.table(kind), self.known[kind]
        for key in sorted(table):
            if known.get(key) is not table[key].obj:
                self._show(table[key].obj, False, now)
        for key in sorted(known.keys() - table.keys()):
            self._show(known[key], True, now)

    def _show(self, obj, gone, now):
        self._step_at = now
        if gone:
            del self.known[type(obj)][obj.key]
            self.decider.forget(obj, now)
            return
        self.known[type(obj)][obj.key] = obj
        for _ in range(1 + self._happens("repeats")):
            self.decider.observe(obj, now)

    def _arrive(self, now):
        for name, line in list(self._on_the_way.items()):
            while line and line[0][0] <= now:
                _, write, fate = line.popleft()
                refusal = self.apply(write, fate)
                if fate != "unanswered":
                    self._reply(write, refusal, now)
            if not line:
                del self._on_the_way[name]

    def _reply(self, write, refusal, now):
        self._answers.append((now + self.rng.choice(self.weather.delays), write, refusal))

    def _answer(self, now):
        answers, self._answers = self._answers, []
        for answer in answers:
            if answer[0] > now:
                self._answers.append(answer)
            else:
                self._step_at = now
                self.decider.settle(*answer[1:], now)

    def _happens(self, fault):
        chance = getattr(self.weather, fault)
        if chance and self.rng.random() < chance:
            self.counts[fault] += 1
            return True
        return False

    def _shuffled(self, items):
        return self.rng.sample(list(items), len(items)) if len(items) > 1 else list(items)
