"""Volcano's JobFlow and JobTemplate."""

from lahar.api.meta import Manifest, Model, Object, Resource

_FLOW = "flow.volcano.sh/v1alpha1"


class FlowDependencies(Model, frozen=True):
    targets: tuple[str, ...] = ()
    probe: Manifest | None = None


class Flow(Model, frozen=True):
    name: str = ""
    depends_on: FlowDependencies | None = None
    patch: Manifest | None = None


class JobFlowSpec(Model, frozen=True):
    flows: tuple[Flow, ...] = ()
    job_retain_policy: str = "retain"


class JobFlow(Object, frozen=True):
    resource = Resource(_FLOW, "JobFlow", "jobflows")
    spec: JobFlowSpec = JobFlowSpec()
    status: Manifest = {}

    @property
    def phase(self) -> str:
        return str((self.status.get("state") or {}).get("phase", ""))


class JobTemplateStatus(Model, frozen=True):
    job_depends_on_list: tuple[str, ...] = ()


class JobTemplate(Object, frozen=True):
    resource = Resource(_FLOW, "JobTemplate", "jobtemplates")
    spec: Manifest = {}
    """A Job's spec, kept as plain data because Jobs are copied from it."""
    status: JobTemplateStatus = JobTemplateStatus()
