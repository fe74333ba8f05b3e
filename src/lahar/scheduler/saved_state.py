"""What the scheduler learns over time, as the data of a ConfigMap. Each key has its own version."""

from collections.abc import Mapping

from lahar.api.errors import InputError
from lahar.cluster.prediction.run_times import NewerVersionError, RunTimes
from lahar.cluster.state import Cluster

RUN_TIMES = "run-times.json"
STATE_KEYS = (RUN_TIMES,)


class SavedState:
    def __init__(self, cluster: Cluster) -> None:
        self._predictor = cluster.predictor
        self._newer: set[str] = set()

    def data(self) -> dict[str, str]:
        """The keys to write. Those that a later release stored are left as they are."""
        run_times = self._predictor.run_times
        return {RUN_TIMES: run_times.encode()} if run_times and RUN_TIMES not in self._newer else {}

    def restore(self, data: Mapping[str, str]) -> list[str]:
        """Take over what was saved. Returns a warning for each key that cannot be read."""
        if RUN_TIMES in data:
            try:
                self._predictor.adopt(RunTimes.decode(data[RUN_TIMES]))
            except InputError as error:
                if isinstance(error, NewerVersionError):
                    self._newer.add(RUN_TIMES)
                return [f"{RUN_TIMES}: {error}; run times are learned afresh"]
        return []
