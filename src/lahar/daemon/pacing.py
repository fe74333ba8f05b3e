"""Runs work that can wait on the deciders' thread, without keeping them from theirs."""

import asyncio
import time
from collections.abc import Generator
from functools import partial
from typing import TypeVar

from lahar.kube.runner import Runner

T = TypeVar("T")

SHARE = 0.03
"""Of one processor."""
_SLICE_SECONDS = 0.001
_LEAST_PAUSE_SECONDS = 0.002
"""Between slices, so that the event loop does not have to wait for the interpreter's lock."""
_BURST_SECONDS = 0.3
"""After a quiet time, so much work is done with only the least pauses."""


class Pacer:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._free_at = 0.0

    async def run(self, runner: Runner, slices: Generator[None, None, T]) -> T:
        """Returns what the generator returns. Steps may come between any two of its yields."""
        while True:
            async with self._turn:
                await asyncio.sleep(max(self._free_at - time.monotonic(), _LEAST_PAUSE_SECONDS))
                cost, done = await runner.call(partial(_advance, slices))
                earliest = time.monotonic() - _BURST_SECONDS / SHARE
                self._free_at = max(self._free_at, earliest) + cost / SHARE
            if done:
                return done[0]


def _advance(slices: Generator[None, None, T]) -> tuple[float, list[T]]:
    """The processor time that one slice took, and the result if it was the last."""
    started, done = time.thread_time(), []
    deadline = time.perf_counter() + _SLICE_SECONDS
    try:
        while time.perf_counter() < deadline:
            next(slices)
    except StopIteration as stop:
        done.append(stop.value)
    return time.thread_time() - started, done
