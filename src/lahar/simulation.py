"""`lahar.simulate`."""

from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from typing import Any

from lahar.api.errors import InputError, at

Source = str | PathLike[str] | Mapping[str, Any]


def simulate(
    *sources: Source | Iterable[Source],
    config: str | PathLike[str] | Mapping[str, Any] | None = None,
    until: float | str | None = None,
) -> dict[str, Any]:
    """Run a simulation, and return what `lahar simulate -o json` prints.

    A source is a file, a directory, a manifest or a list of those. `config` is a
    volcano-scheduler.conf: its file, or its contents as a mapping. `until` is seconds, or a
    duration such as "7d". Bad input raises InputError.
    """
    # Imported here, so that importing `lahar` does not load the engine.
    import msgspec

    from lahar.api.duration import parse_duration
    from lahar.sim.collector import rare_collections
    from lahar.sim.inputs.files import Inputs, Setting, files_in, name_of, read_setting, read_text
    from lahar.sim.results.report import report
    from lahar.sim.simulation import Simulation

    def as_json(data: object) -> str:
        try:
            return msgspec.json.encode(data).decode()
        except (TypeError, RecursionError) as error:
            raise InputError(f"it is not plain data: {error}") from None

    inputs = Inputs()
    lists = ([each] if isinstance(each, str | PathLike | Mapping) else each for each in sources)
    for number, source in enumerate((each for listed in lists for each in listed), 1):
        if isinstance(source, str | PathLike):
            for file in files_in(fspath(source)):
                inputs.add_text(read_text(file), name_of(file))
        else:
            with at(f"source {number}"):
                document = as_json(source)
            inputs.add_text(document, f"source {number}")
    if not inputs.objects:
        raise InputError("there are no nodes, jobs or other objects to schedule with")
    if isinstance(config, Mapping):
        with at("config"):
            setting: Setting | None = Setting(as_json(config), "config")
    else:
        setting = None if config is None else read_setting(fspath(config))
    with at("until"):
        text = f"{until:f}s" if isinstance(until, int | float) else until
        end = None if text is None else parse_duration(text)
    simulation = Simulation(inputs, setting)
    with rare_collections():
        simulation.run(end)
        result: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(report(simulation)))
    return result
