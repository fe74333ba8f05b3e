"""Carries out runs on a Dask cluster."""

import logging
from collections.abc import Callable
from contextlib import closing
from typing import Any
from uuid import uuid4

import distributed
from distributed.comm.addressing import get_address_host_port

from lahar.api.errors import InputError
from lahar.tuning.processes import WorkerProcess
from lahar.tuning.store import code_digest
from lahar.tuning.tasks import Failed, Finished, Message, Progress, Task

_CONNECT_SECONDS = 10
_OTHER_CODE = "its worker has another version of Lahar, or other plugins, than this machine"


class DaskWorkers:
    def __init__(self, address: str) -> None:
        self._address = address
        self._futures: set[Any] = set()
        """Dask cancels a task that nothing refers to."""
        # Its tracebacks would only repeat what is reported here.
        for name in ("distributed", "distributed.client"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        connect: Any = distributed.Client  # which has no type hints
        try:
            # A client that is given a malformed address is slow to give up, and noisy.
            get_address_host_port(address)
        except ValueError as error:
            raise InputError(f"expected an address such as tcp://HOST:8786: {error}") from None
        try:
            self._client = connect(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise InputError(f"no Dask scheduler can be reached there: {error}") from None
        self.threads: int = sum(self._client.nthreads().values())
        """How many runs it can carry out at once, for now."""

    def submit(self, task: Task, tell: Callable[[Message], object]) -> None:
        def done(future: Any) -> None:
            try:
                outcome = future.result()
            except BaseException as error:  # a cancellation too
                outcome = Failed(f"Dask could not run it: {error!r}", may_pass=True)
            self._futures.discard(future)
            tell(outcome)

        self.check()
        future = self._client.submit(_run, task, code_digest(), key=f"lahar-{uuid4().hex}")
        self._futures.add(future)
        future.add_done_callback(done)

    def check(self) -> None:
        if self._client.status != "running":
            raise InputError(
                f"the connection to the Dask scheduler at {self._address} was lost. The same "
                "command goes on from the runs that had finished."
            )

    def close(self) -> None:
        self._client.close()


def _run(task: Task, digest: str) -> Finished | Failed:
    """Runs on a worker's thread. A process of its own gives it a core, and can be stopped."""
    if code_digest() != digest:
        return Failed(_OTHER_CODE, may_pass=True)
    worker: Any = distributed.get_worker()
    state = worker.state.tasks[worker.get_current_task()]

    def stop_if_unwanted(_progress: Progress) -> None:
        if state.state == "cancelled":
            process.kill()

    with closing(WorkerProcess()) as process:
        return process.run(task, stop_if_unwanted)
