"""Keeps a restarting Job in the pending queue while its PodGroup is deleted and recreated.

The Job's room comes free just before the new group exists, and would go to younger jobs. So the old
group is assumed meanwhile: it has no uid, and nothing is written to it.
"""

from msgspec.structs import replace

from lahar.api import batch
from lahar.api.scheduling import PodGroup, PodGroupStatus
from lahar.cluster.state import Cluster


class RestartingJobs:
    def __init__(self, cluster: Cluster) -> None:
        self._jobs = cluster.jobs
        self._assumed: dict[str, str] = {}
        """The key of each assumed group, by the key of its Job."""

    def successor(self, gone: PodGroup) -> PodGroup | None:
        """The group to assume in place of one that was deleted, if its Job will make another."""
        job = self._jobs.get(gone.key)
        if not (job and job.owner and job.owner_creates and job.uid == gone.metadata.uid != ""):
            return None
        self._assumed[job.owner.key] = gone.key
        meta = replace(gone.metadata, uid="", resource_version="", deletion_timestamp=None)
        return PodGroup(meta, gone.spec, PodGroupStatus())

    def abandoned(self, owner: batch.Job) -> PodGroup | None:
        """After a change to `owner`, the assumed group to forget because none will follow."""
        job = self._jobs.get(self._assumed.get(owner.key, ""))
        assumed = job.group if job and not job.uid else None
        if job and assumed and job.owner_creates:
            return None
        self._assumed.pop(owner.key, None)
        return assumed
