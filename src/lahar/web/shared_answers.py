"""Lets all who ask the same question share one answer, so that cost does not grow with viewers."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from http import HTTPStatus
from typing import Any, Generic, TypeVar

from lahar.web.page import RefusedError

T = TypeVar("T")

MOST_AT_ONCE = 8
_FRESH_SECONDS = 1.0
_PATIENCE_SECONDS = 1.0
_KEPT_SECONDS = 60.0
_MOST_KEPT = 32


class SharedAnswers(Generic[T]):
    def __init__(self) -> None:
        self._kept: dict[Hashable, tuple[float, T]] = {}
        """With the time at which each was ready, oldest first."""
        self._working: dict[Hashable, asyncio.Task[T]] = {}

    async def get(self, question: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """A fresh answer; or, if that takes long, a recent one while the work goes on."""
        kept = self._kept.get(question)
        age = time.monotonic() - kept[0] if kept else _KEPT_SECONDS
        if kept and age < _FRESH_SECONDS:
            return kept[1]
        if question not in self._working:
            if len(self._working) >= MOST_AT_ONCE:
                message = f"{MOST_AT_ONCE} other questions are being answered; ask again shortly"
                raise RefusedError(HTTPStatus.TOO_MANY_REQUESTS, message)
            self._working[question] = asyncio.create_task(self._work_out(question, work))
        task = self._working[question]
        await asyncio.wait([task], timeout=_PATIENCE_SECONDS if age < _KEPT_SECONDS else None)
        return kept[1] if kept and not task.done() else task.result()

    async def _work_out(self, question: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        try:
            answer = await work()
        finally:
            del self._working[question]
            self._kept.pop(question, None)
        self._kept[question] = time.monotonic(), answer
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return answer
