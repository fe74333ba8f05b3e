"""Carries out runs on this machine. Each has a process to itself, so its death costs no other."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import LifoQueue

import msgspec

from lahar.tuning.tasks import Failed, Finished, Message, Progress, Task

_DECODER = msgspec.json.Decoder(Message)


class WorkerProcess:
    """Runs one task after another. It starts when first needed, and again after it has died."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def run(self, task: Task, tell: Callable[[Progress], object]) -> Finished | Failed:
        try:
            process = self._process = self._process or _start()
        except OSError as error:
            return Failed(f"its process could not start: {error.strerror}", may_pass=True)
        assert process.stdin
        assert process.stdout
        # Both errors mean that it died in the middle of a message.
        with suppress(BrokenPipeError, msgspec.DecodeError):
            pickle.dump(task, process.stdin)
            process.stdin.flush()
            for line in process.stdout:
                message: Message = _DECODER.decode(line)
                if not isinstance(message, Progress):
                    return message
                tell(message)
        self.close()
        if process.returncode == -signal.SIGKILL:
            return Failed("it was killed, perhaps for want of memory", may_pass=True)
        return Failed(f"its process ended with status {process.returncode}", may_pass=True)

    def kill(self) -> None:
        """Make `run` return. Any thread may call this."""
        if process := self._process:
            process.kill()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(BrokenPipeError), process:
                process.kill()
            process.wait()


def _start() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "lahar.tuning.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        process_group=0,  # Ctrl-C is for the command to act on
    )


class LocalWorkers:
    def __init__(self, count: int) -> None:
        self._threads = ThreadPoolExecutor(count)
        self._all = [WorkerProcess() for _ in range(count)]
        self._idle: LifoQueue[WorkerProcess] = LifoQueue()
        self._closed = False
        for process in self._all:
            self._idle.put(process)

    def submit(self, task: Task, tell: Callable[[Message], object]) -> None:
        self._threads.submit(self._run, task, tell)

    def check(self) -> None:
        pass

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._all:
            process.kill()
        self._threads.shutdown()
        for process in self._all:
            process.close()

    def _run(self, task: Task, tell: Callable[[Message], object]) -> None:
        process = self._idle.get()
        try:
            # A process that was only just starting has escaped `close`.
            outcome = process.run(task, lambda each: process.kill() if self._closed else tell(each))
        except Exception as error:  # or the search would wait for this run for ever
            process.close()
            outcome = Failed(repr(error), may_pass=True)
        self._idle.put(process)
        tell(outcome)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
