"""Asks a scheduler the questions of the live page and the report."""

import json
import urllib.error
import urllib.request

from lahar.pages.live import answers
from lahar.sim.results.recording import Recorder
from tests.builders import cluster


def ask(sim, question=answers.overview, *arguments, between=None):
    """`between` is called wherever the scheduler could step in."""
    slices = question(lambda: sim.scheduler.inspect(sim.unix_now), *arguments)
    try:
        while True:
            next(slices)
            if between:
                between()
    except StopIteration as stop:
        return stop.value


def get(address, route):
    """The status and the answer of a running Lahar."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://{address}/api/v1/{route}", timeout=30) as answer:
            return answer.status, json.load(answer)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def record(*objects, until=None, **options):
    sim = cluster(*objects, validate=False, **options)
    recorder = Recorder(sim.simulation)
    sim.simulation.run(until, recorder.note)
    return recorder.recording(sim.report)
