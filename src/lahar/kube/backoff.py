"""Pauses between attempts."""

import asyncio
import random

from lahar.kube.transport import ApiError

_FIRST = 0.1
_LONGEST = 5.0


async def back_off(failures: int, error: ApiError) -> None:
    """Wait as long as the server asked, else longer with each failure in a row."""
    pause = error.retry_after or min(_FIRST * 2 ** min(failures - 1, 10), _LONGEST)
    await asyncio.sleep(pause * random.uniform(1, 1.25))  # so that callers do not return in step
