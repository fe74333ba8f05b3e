"""Volumes, claims and the kinds that limit where they attach."""

from lahar.api.meta import Model, Object, Resource


class ClaimSpec(Model, frozen=True):
    volume_name: str = ""


class PersistentVolumeClaim(Object, frozen=True):
    resource = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    spec: ClaimSpec = ClaimSpec()
