"""The configuration's `metrics` section: where a driver fetches the nodes' measured usage."""

from dataclasses import dataclass, field
from enum import StrEnum
from urllib.parse import urlsplit

from lahar.api.errors import InputError
from lahar.scheduler.framework.arguments import Arguments, mapping, unknown

_SHORTEST_INTERVAL = 1.0


class SourceType(StrEnum):
    PROMETHEUS = "prometheus"
    CUSTOM_METRICS = "prometheus_adaptor"
    ELASTICSEARCH = "elasticsearch"


@dataclass(frozen=True)
class MetricsSource:
    type: SourceType = SourceType.PROMETHEUS
    address: str = field(default="", repr=False)
    interval: float = 30.0
    period: float = 600.0
    """The time over which usage is averaged."""
    verify_tls: bool = True
    index: str = "metricbeat-*"
    hostname_field: str = "host.hostname"
    username: str = ""
    password: str = field(default="", repr=False)

    @property
    def is_set(self) -> bool:
        return bool(self.address) or self.type is SourceType.CUSTOM_METRICS


def read_source(section: object, period: float, warnings: list[str]) -> MetricsSource:
    """Volcano's code reads `tls.insecureSkipVerify` as one key, and its guides nest it."""
    values: dict[str, object] = {}
    for key, value in mapping(section).items():
        nested = mapping(value) if isinstance(value, dict) else None
        values |= {key: value} if nested is None else {f"{key}.{k}": v for k, v in nested.items()}
    arguments, default = Arguments(values), MetricsSource()
    source = MetricsSource(
        _type(arguments.text("type") or default.type),
        _address(arguments.text("address").strip()),
        max(arguments.duration("interval") or default.interval, _SHORTEST_INTERVAL),
        period,
        not arguments.flag("tls.insecureSkipVerify", False),
        arguments.text("elasticsearch.index") or default.index,
        arguments.text("elasticsearch.hostnameFieldName") or default.hostname_field,
        arguments.text("elasticsearch.username"),
        arguments.text("elasticsearch.password"),
    )
    if not isinstance(values.get("elasticsearch.password"), str | None):
        warnings.append("metrics: elasticsearch.password: put it in quotes, or YAML may change it")
    warnings += [f"metrics: {each}" for each in arguments.warnings()]
    return source


def _type(name: str) -> SourceType:
    try:
        return SourceType.CUSTOM_METRICS if name == "prometheus_adapt" else SourceType(name)
    except ValueError:
        raise InputError(unknown("type", name, [each.value for each in SourceType])) from None


def _address(text: str) -> str:
    try:
        url = urlsplit(text)
        if not text or (url.scheme in ("http", "https") and url.hostname and url.port != 0):
            return text.rstrip("/")
    except ValueError:
        pass
    # It may have a password in it, so it is not quoted.
    raise InputError("address: expected a URL such as http://prometheus:9090")
