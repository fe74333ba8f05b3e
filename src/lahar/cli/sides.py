"""Runs the sides of a comparison at once, each in a process of its own."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from multiprocessing.connection import Connection, wait
from typing import Any

from lahar.api.errors import InputError
from lahar.cli.printing import plain
from lahar.cli.progress import Bar, on_interrupt, progress
from lahar.cli.simulating import Options, Run, bar_of
from lahar.sim.inputs.files import Inputs
from lahar.sim.results.recording import Recording

# A forked process shares the input, where a spawned one is sent a copy.
_CONTEXT: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


class _Shared:
    """What the command and one side both see."""

    def __init__(self) -> None:
        self.stopping = _CONTEXT.RawValue("b", False)
        self.reached = _CONTEXT.RawArray("d", 2)
        """The simulated time so far, and the time that it is expected to end at."""


def run_sides(sides: Mapping[str, Inputs], options: Options) -> dict[str, Recording]:
    """One recording for each side. After Ctrl-C, each is of as much as its side had done."""
    shared = {name: _Shared() for name in sides}
    results: dict[str, Recording] = {}
    pipes: dict[Any, str] = {}

    def stop() -> None:
        for each in shared.values():
            each.stopping.value = True

    def bars() -> list[Bar]:
        return [bar_of(plain(name), *each.reached) for name, each in shared.items()]

    with ExitStack() as stack:
        stack.enter_context(on_interrupt(stop))
        for name, inputs in sides.items():
            ours, theirs = _CONTEXT.Pipe(duplex=False)
            side = (inputs, options, name, shared[name], theirs)
            process = _CONTEXT.Process(target=_run_side, args=side)
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            theirs.close()
            pipes[stack.enter_context(ours)] = name
        with progress(bars):
            while pipes:
                for pipe in wait(list(pipes)):
                    name = pipes.pop(pipe)
                    results[name] = _result(pipe, name)
    return {name: results[name] for name in sides}


def _result(pipe: Any, name: str) -> Recording:
    try:
        result: Recording | InputError = pipe.recv()
    except EOFError:
        raise InputError(f"the simulation under {plain(name)} was killed, or crashed") from None
    if isinstance(result, InputError):
        raise result
    return result


def _run_side(
    inputs: Inputs, options: Options, name: str, shared: _Shared, pipe: Connection
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command passes Ctrl-C on
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        run = Run(inputs, options, name)

        def stopping() -> bool:
            shared.reached[:] = run.reached()
            return bool(shared.stopping.value)

        pipe.send(run.finish(stopping))
    except InputError as error:
        pipe.send(error)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
