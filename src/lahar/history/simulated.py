"""Records a simulation as a cluster is recorded."""

from collections.abc import Sequence
from typing import Any

from lahar.api import core
from lahar.api.core import ConfigMap
from lahar.api.kinds import decode_as
from lahar.api.meta import ObjectMeta
from lahar.history.database import Database
from lahar.history.jobs import BatchJob
from lahar.history.rows import Batch
from lahar.history.tracker import KINDS, Tracker
from lahar.history.writing import check_no_cluster, store_simulation
from lahar.sim.apiserver.store import Entry
from lahar.sim.inputs.files import Setting
from lahar.sim.simulation import Simulation


class SimulationRecorder:
    """Make it before the simulation runs. `replaces` tells if the database holds an earlier one."""

    def __init__(
        self, database: Database, simulation: Simulation, configs: Sequence[Setting]
    ) -> None:
        database.migrate(create=True)
        with database.reading() as connection:
            self.replaces = check_no_cluster(database, connection)
        self._database, self._clock = database, simulation.clock
        self._instant = start = simulation.clock.start
        self._tracker, self._batch = Tracker(start), Batch()
        metadata = ObjectMeta("volcano-scheduler-configmap", "volcano-system")
        for each in sorted(configs, key=lambda each: each.at):
            data = {"volcano-scheduler.conf": each.text}
            self._tracker.observe(ConfigMap(metadata, data), start + each.at)
        for kind in KINDS:
            simulation.store.watch(core.BatchJob if kind is BatchJob else kind, self._changed)

    def store(self, length: float) -> None:
        """`length` is that of the run, up to which the pods that still run are counted."""
        start = self._clock.start
        self._batch.add(self._tracker.drain(self._clock.now, last=True))
        store_simulation(self._database, self._batch, start, start + length)

    def _changed(self, entry: Entry[Any]) -> None:
        if (now := self._clock.now) != self._instant:
            self._batch.add(self._tracker.drain(self._instant))
            self._instant = now
        is_batch_job = type(entry.obj) is core.BatchJob
        obj = decode_as(BatchJob, entry.manifest) if is_batch_job else entry.obj
        self._tracker.observe(obj, now, gone=entry.gone)
