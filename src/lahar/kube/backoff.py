"""Exponential backoff between attempts at a request."""

import asyncio
import random

from lahar.kube.transport import ApiError

_INITIAL_SECONDS = 0.1
_MAX_SECONDS = 5.0


async def back_off(failures: int, error: ApiError) -> None:
    """Wait as long as the server asked, else longer with each failure in a row."""
    pause = error.retry_after or min(_INITIAL_SECONDS * 2 ** min(failures - 1, 10), _MAX_SECONDS)
    await asyncio.sleep(pause * random.uniform(1, 1.25))  # jitter
