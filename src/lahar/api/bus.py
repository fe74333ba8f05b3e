"""Volcano's Command, which asks for an action on a Job or a Queue."""

from lahar.api.meta import Object, OwnerReference, Resource


class Command(Object, frozen=True):
    resource = Resource("bus.volcano.sh/v1alpha1", "Command", "commands", status_subresource=False)
    action: str = ""
    target: OwnerReference = OwnerReference()
    reason: str = ""
    message: str = ""
