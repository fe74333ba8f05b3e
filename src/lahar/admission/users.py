"""Stamps work with the user who created it, in `lahar.dev/user`, and keeps that from changing."""

from lahar.api.batch import Job
from lahar.api.cron import CronJob
from lahar.api.flow import JobFlow
from lahar.api.keys import USER
from lahar.api.meta import Manifest
from lahar.api.scheduling import PodGroup

STAMPED_KINDS = (Job, CronJob, JobFlow, PodGroup)


def stamped(manifest: Manifest, old: Manifest | None, requester: str, lahar: str) -> Manifest:
    """`requester` is the user of the request, and `lahar` the one that the controllers are."""
    metadata = manifest.get("metadata") or {}
    is_owned = any(each.get("controller") for each in metadata.get("ownerReferences") or ())
    if old is not None:
        user = user_of(old)
    elif is_owned and lahar and requester == lahar:
        return manifest  # the controllers pass on the owner's stamp
    elif is_owned and requester.startswith("system:"):
        user = None  # an operator makes these for everyone, so the namespace says more
    else:
        user = requester or None
    if user == user_of(manifest):
        return manifest
    others = {k: v for k, v in (metadata.get("annotations") or {}).items() if k != USER}
    annotations = others | {USER: user} if user else others
    return manifest | {"metadata": metadata | {"annotations": annotations}}


def user_of(manifest: Manifest) -> str | None:
    user: str | None = ((manifest.get("metadata") or {}).get("annotations") or {}).get(USER)
    return user
