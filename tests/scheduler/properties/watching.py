"""Ways to look into a simulation while it runs."""

from lahar.api.writes import Bind, Evict
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.framework.config import parse_config


def objects_in(sim):
    """What a scheduler would be shown if it started now, oldest first."""
    entries = sorted(sim.simulation.store.entries(), key=lambda entry: entry.rank)
    return [entry.obj for entry in entries if type(entry.obj) in Scheduler.watches]


def fresh_decisions(config, objects, now):
    """The binds and evictions of a scheduler that has no past, and so no cache."""
    scheduler = Scheduler(parse_config(config), write_status=False, validate=True)
    for each in objects:
        scheduler.observe(each, now)
    return [write for write in scheduler.step(now).writes if isinstance(write, Bind | Evict)]


def run_watched(sim, until, look):
    """Call `look` at the end of each instant, when everything has settled."""
    sim.simulation.run(until, look)
    return sim.run(until)
