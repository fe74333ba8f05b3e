"""Volcano's job plugins.

Each edits a Job's pods before creation, and may need objects of its own.
"""

import msgspec

from lahar.api.batch import Job
from lahar.api.errors import InputError, at
from lahar.api.plugins import JOB_PLUGINS, with_implied
from lahar.controllers.jobs.plugins.base import Plugin, TemplateFields
from lahar.controllers.jobs.plugins.basics import Env, Ssh, Svc
from lahar.controllers.jobs.plugins.frameworks import HcclRank, Mpi, PyTorch, Ray, TensorFlow

__all__ = ["Plugin", "load_plugins"]

_PLUGINS = {each.name: each for each in (Env, Svc, Ssh, PyTorch, Mpi, TensorFlow, Ray, HcclRank)}


def load_plugins(job: Job) -> list[Plugin]:
    """Return the plugins that the Job names or implies, in the order in which they apply."""
    named = with_implied(job.spec.plugins)
    if unknown := [name for name in named if name not in _PLUGINS]:
        raise InputError(f"spec.plugins: {unknown[0][:60]!r} is not one of {', '.join(_PLUGINS)}")
    for position, task in enumerate(job.spec.tasks):
        try:
            msgspec.convert(task.template["spec"], TemplateFields)
        except msgspec.ValidationError as error:
            raise InputError(f"spec.tasks[{position}].template.spec: {error}") from None
    plugins: list[Plugin] = []
    for name in JOB_PLUGINS:
        if name in named:
            with at(f"spec.plugins.{name}"):
                plugins.append(_PLUGINS[name](job, named[name]))
    return plugins
