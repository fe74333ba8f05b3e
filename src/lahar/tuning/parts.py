"""Cuts a history into parts that can be simulated alone."""

import hashlib
import math
import pickle
import zlib
from bisect import bisect_left
from functools import cached_property
from itertools import pairwise

import msgspec

from lahar.api.errors import InputError
from lahar.sim.inputs.files import Inputs
from lahar.tuning.workload import Workload

MOST_PARTS = 18
FEWEST_JOBS = 1000
"""In a part. With fewer, chance decides more than the configuration does."""
_WARM_UP = 0.1
"""The earlier jobs that a part's run begins with, for each of its own."""


class Part:
    """The jobs that were submitted from `start` until before `end`."""

    def __init__(self, workload: Workload, first: int, stop: int) -> None:
        """`first` and `stop` are indexes among the arrivals."""
        arrivals = workload.arrivals
        self.jobs = stop - first
        self.start = arrivals[first].time if first else -math.inf
        self.end = arrivals[stop].time if stop < len(arrivals) else math.inf
        self.last_arrival = arrivals[stop - 1].time
        self._workload, self._first, self._stop = workload, first, stop

    def inputs(self) -> Inputs:
        """The cluster, the part's jobs and no later ones. So that the cluster is not empty at the
        start, also the jobs just before, and all those that could not have ended by then."""
        workload = self._workload
        warm = self._first - math.ceil(self.jobs * _WARM_UP)
        indexes = [
            index
            for position, arrival in enumerate(workload.arrivals[: self._stop])
            if position >= warm or arrival.earliest_end > self.start
            for index in arrival.indexes
        ]
        objects = [workload.inputs.objects[i] for i in sorted((*workload.cluster, *indexes))]
        return Inputs(objects, controller_confs=workload.inputs.controller_confs)

    @cached_property
    def packed(self) -> bytes:
        """`inputs`, for another process."""
        return zlib.compress(pickle.dumps(self.inputs()), 1)

    @cached_property
    def digest(self) -> str:
        """Of the content, whatever files it came from."""
        digest = hashlib.sha256(repr((self.start, self.end)).encode())
        for each in self.inputs().objects:
            digest.update(msgspec.json.encode(each.manifest, order="sorted"))
        return digest.hexdigest()


class Split:
    """The earlier jobs, on which to search, and the later ones that are held out for the check."""

    def __init__(self, workload: Workload, holdout: float) -> None:
        self._times = times = [each.time for each in workload.arrivals]
        run_times = sorted(e.run_time for e in workload.arrivals if e.run_time < math.inf)
        if not run_times:
            raise InputError(
                "there is no history to replay: no job in the input is submitted and then ends. "
                "`lahar import` makes one, or give jobs lahar.dev/submit-at and their pods "
                "lahar.dev/run-for."
            )
        if holdout and times[0] == times[-1]:
            raise InputError(
                "all jobs are submitted at once, so there are no later ones to check on. Give "
                "them lahar.dev/submit-at, or do without the check by --holdout 0%."
            )
        stop = self._boundary(len(times) * (1 - holdout)) if holdout else len(times)
        self.searched = Part(workload, 0, stop)
        self.holdout = Part(workload, stop, len(times)) if holdout else None
        # A part that is no longer than its long jobs would be mostly warm-up.
        shortest = max(2 * run_times[len(run_times) * 99 // 100], 1)
        count = min(MOST_PARTS, stop // FEWEST_JOBS, int((times[stop - 1] - times[0]) / shortest))
        inner = {self._boundary(stop * each / count) for each in range(1, count)}
        self.parts = [Part(workload, *pair) for pair in pairwise(sorted({0, *inner, stop}))]
        """`searched`, in pieces."""

    def _boundary(self, position: float) -> int:
        """An index above 0 and near `position` that does not part the jobs of one instant."""
        times = self._times
        index = bisect_left(times, times[min(round(position), len(times) - 1)])
        return index or bisect_left(times, times[0] + 1)
