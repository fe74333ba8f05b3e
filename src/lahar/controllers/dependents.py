"""An index of Jobs by the CronJob or JobFlow that owns them."""

from lahar.api.batch import Job
from lahar.api.meta import Object, key_of
from lahar.controllers.objects import Index, owner_uid
from lahar.controllers.store import Store
from lahar.controllers.workqueue import Controller, WorkQueue


class Dependents:
    """Enqueues an owner when one of its Jobs is created, is deleted or changes phase."""

    def __init__(
        self, store: Store, workqueue: WorkQueue, controller: Controller, kind: type[Object]
    ) -> None:
        self._workqueue, self._controller, self._kind = workqueue, controller, kind
        self._owners = store.watch(kind)
        self._jobs: Index[Job] = Index()
        self._deleted: dict[str, dict[str, Job]] = {}
        store.watch(Job, self._on_job)

    def of(self, owner: Object) -> dict[str, Job]:
        return self._jobs[owner.metadata.uid]

    def deleted(self, owner: Object) -> dict[str, Job]:
        """Return the owner's deleted Jobs, which are kept until its status records them."""
        return self._deleted.get(owner.metadata.uid, {})

    def clear_deleted(self, owner: Object) -> None:
        self._deleted.pop(owner.metadata.uid, None)

    def _on_job(self, old: Job | None, new: Job | None) -> None:
        before = old and owner_uid(old, self._kind)
        after = new and owner_uid(new, self._kind)
        if old and before and before != after:
            self._jobs.drop(before, old.metadata.name)
            owner = self._owners.get(_owner_key(old))
            if owner and owner.metadata.uid == before:
                self._deleted.setdefault(before, {})[old.metadata.name] = old
                self._workqueue.enqueue(self._controller, owner.key)
        if new and after:
            self._jobs.put(after, new.metadata.name, new)
            if old is None or before != after or _stage(old) != _stage(new):
                self._workqueue.enqueue(self._controller, _owner_key(new))


def _owner_key(job: Job) -> str:
    owner = job.metadata.controller
    return key_of(job.metadata.namespace, owner.name if owner else "")


def _stage(job: Job) -> object:
    return job.status.state.phase, job.metadata.deletion_timestamp
