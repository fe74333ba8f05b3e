"""The options of `lahar run`."""

from dataclasses import dataclass
from pathlib import Path

from lahar.admission import review
from lahar.kube.election import ElectionConfig
from lahar.kube.informer import WATCH_SECONDS
from lahar.scheduler.framework.config import Config, parse_config
from lahar.web.server import Address

METRICS_ADDRESS = Address("127.0.0.1", 8080)
HEALTH_ADDRESS = Address("127.0.0.1", 11251)
PAGE_ADDRESS = Address("127.0.0.1", 8090)


@dataclass(frozen=True)
class WebhookSettings:
    address: Address
    namespace: str
    name: str
    """The name of the certificate's Secret, and of the two webhook configurations."""
    rules: review.Settings
    scheduler_names: tuple[str, ...] = ("volcano",)
    resource_groups: bool = False
    admission_conf: Path | str | None = None
    """Where the resource groups are, given like `Settings.scheduler_conf`."""
    namespace_queues: bool = False
    queue_gate: bool = False


@dataclass(frozen=True, kw_only=True)
class Settings:
    scheduler: bool = True
    controllers: bool = True
    scheduler_names: tuple[str, ...] = ("volcano",)
    default_queue: str = "default"
    node_selector: tuple[tuple[str, str], ...] = ()
    inherit_owner_annotations: bool = True
    validate: bool = False

    scheduler_conf: Path | str | None = None
    """A file, or a ConfigMap as `namespace/name`. None means Volcano's, if it can be read."""
    controller_conf: Path | str | None = None
    skip_unknown_plugins: bool = False

    election: ElectionConfig | None = None
    write_rate: float = 0
    """Requests a second; 0 leaves the limit to the API server."""
    write_burst: int = 2000
    watch_seconds: int = WATCH_SECONDS

    metrics_address: Address | None = None
    health_address: Address | None = None
    page_address: Address | None = None
    any_free_port: bool = False
    """Whether to take another port where a default one is in use."""
    webhook: WebhookSettings | None = None

    def parse_scheduler_conf(self, text: str) -> Config:
        return parse_config(text, skip_unknown_plugins=self.skip_unknown_plugins)
