"""The process that carries out runs. It reads pickled tasks, and answers in lines of JSON."""

import gc
import os
import pickle
import sys
import time
import zlib
from collections.abc import Callable

import msgspec

from lahar.api.errors import InputError
from lahar.sim.collector import rare_collections
from lahar.sim.inputs.files import Setting
from lahar.sim.simulation import Simulation
from lahar.tuning.measures import measure
from lahar.tuning.tasks import Failed, Finished, Message, Progress, Task

_REPORT_EVERY = 0.25


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A plugin may print.

    def tell(message: Message) -> None:
        try:
            answers.write(msgspec.json.encode(message) + b"\n")
            answers.flush()
        except BrokenPipeError:
            os._exit(1)  # The command is gone.

    gc.freeze()
    while True:
        try:
            task = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            return
        try:
            with rare_collections():
                tell(_run(task, tell))
        except InputError as error:
            tell(Failed(str(error), may_pass=False))
        except Exception as error:  # a bug under one configuration must not end the search
            tell(Failed(f"it crashed: {error!r}", may_pass=True))
        gc.collect()


def _run(task: Task, tell: Callable[[Message], None]) -> Finished:
    began, due = time.process_time(), 0.0
    simulation = Simulation(
        pickle.loads(zlib.decompress(task.inputs)),
        Setting(task.config, "the configuration", skip_unknown_plugins=True),
        scheduler_names=task.scheduler_names,
    )
    start = max(task.start, 0)

    def stopping() -> bool:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due = now + _REPORT_EVERY
            done = (simulation.clock.elapsed - start) / max(task.last_arrival - start, 1)
            tell(Progress(min(max(done, 0), 1)))
        return False

    simulation.run(stopping=stopping)
    measures = measure(simulation, task.start, task.end, task.last_arrival)
    return Finished(measures, time.process_time() - began)


if __name__ == "__main__":
    main()
