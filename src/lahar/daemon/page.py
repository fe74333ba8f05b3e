"""Makes the live page from the scheduler's state."""

import asyncio
import time

from lahar.daemon.term import LeaderTerm
from lahar.scheduler.engine import Scheduler
from lahar.scheduler.views.overview import Overview

_REASONS_SECONDS = 0.1
"""The CPU time allowed for reasons. Scheduling is paused meanwhile."""


async def make_page(term: LeaderTerm | None) -> tuple[str, float]:
    """The HTML, and the processor time that it took."""
    scheduler = term.deciders.scheduler if term and term.leading else None
    overview, overview_seconds = None, 0.0
    if term and scheduler:
        overview, overview_seconds = await term.runner.call(lambda: _overview(scheduler))
    html, render_seconds = await asyncio.to_thread(_render, overview)
    return html, overview_seconds + render_seconds


def _overview(scheduler: Scheduler) -> tuple[Overview, float]:
    started = time.thread_time()
    overview = scheduler.overview(
        time.time(), lambda: time.thread_time() - started < _REASONS_SECONDS
    )
    return overview, time.thread_time() - started


def _render(overview: Overview | None) -> tuple[str, float]:
    # Most processes are never asked for the page.
    from lahar.pages.live import live_page, standby_page

    started = time.thread_time()
    html = live_page(overview) if overview else standby_page()
    return html, time.thread_time() - started
