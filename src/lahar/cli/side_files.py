"""Which arguments of `lahar compare` are its sides, and the input that each side makes."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lahar.api.core import ConfigMap, Node
from lahar.api.errors import InputError, at
from lahar.cli.simulating import configured
from lahar.scheduler.framework.config import LARGEST_CONFIG, parse_config
from lahar.sim.inputs.files import Inputs, Setting, files_in, name_of, read_setting, read_text
from lahar.sim.inputs.overlay import overlaid

AS_IS = "as is"


class Side(NamedTuple):
    name: str
    manifests: Inputs | None = None
    config: Setting | None = None

    def over(self, common: Inputs, skip_unknown_plugins: bool) -> Inputs:
        inputs = common if self.manifests is None else overlaid(common, self.manifests)
        return configured(inputs, self.config, skip_unknown_plugins)


def read_sides(paths: list[str], flags: Sequence[str]) -> tuple[list[Side], list[str]]:
    """Return the sides, and the paths of the common input. `flags` are the values of --side."""
    if flags:
        named = [_name_and_paths(flag) for flag in flags]
        sides = [Side(AS_IS), *(_read_side(name, files) for name, files in named)]
        return _distinct(sides, [AS_IS, *flags]), paths
    for path in paths[:2]:
        if path != "-" and not os.path.lexists(path):
            raise InputError(f"{path}: No such file or directory")
    count = 0
    while count < len(paths) and _is_config(paths[count], expected=count < 2):
        count += 1
    if count >= 2:
        sides = [Side(_short(path), config=read_setting(path)) for path in paths[:count]]
    elif len(paths) < 2:
        raise InputError("two sides must come first, or else give --side")
    elif count or _is_config(paths[1], expected=False):
        # More likely a forgotten configuration than a side.
        raise InputError(
            f"two scheduler configurations must come first, and {paths[count]} is not one. "
            "To compare one configuration or file with the input as it is, use --side."
        )
    else:
        sides = [_read_side(_short(path), [path]) for path in paths[:2]]
    if len(sides) == len(paths):
        raise InputError("the manifests to simulate must follow the two sides; or use --side")
    return _distinct(sides, paths[: len(sides)]), paths[len(sides) :]


def inputs_of(
    sides: Sequence[Side], common: Inputs, skip_unknown_plugins: bool
) -> dict[str, Inputs]:
    """Each side's whole input. Mistakes are found now, and not after the others have run."""
    inputs = {side.name: side.over(common, skip_unknown_plugins) for side in sides}
    for each in inputs.values():
        for setting in each.scheduler_confs:
            with at(setting.place):
                parse_config(setting.text, skip_unknown_plugins=skip_unknown_plugins)
    has_nodes = {name: any(o.kind is Node for o in each.objects) for name, each in inputs.items()}
    if len(set(has_nodes.values())) > 1:
        name = next(name for name, has in has_nodes.items() if not has)
        raise InputError(
            f"the side {name!r} has no nodes. The sides come first or after --side, and the other "
            "files are the input that they share."
        )
    return inputs


def _name_and_paths(flag: str) -> tuple[str, list[str]]:
    """Read `[NAME=]PATH[,PATH...]`, unless a file has just that name."""
    name, listed = "", flag
    if "=" in flag and not os.path.lexists(flag):
        name, _, listed = flag.partition("=")
    paths = [listed] if os.path.lexists(listed) else [each.strip() for each in listed.split(",")]
    if not all(paths):
        raise InputError(f"--side {flag}: expected a file, as in rack.yaml or rack=a.yaml,b.conf")
    return name.strip() or "+".join(map(_short, paths)), paths


def _read_side(name: str, paths: Sequence[str]) -> Side:
    manifests, configs = Inputs(), []
    for path in paths:
        confs = sorted(Path(path).glob("[!.]*.conf")) if path != "-" else []
        for file in (*files_in(path), *confs):
            text = read_text(file)
            if "apiVersion" not in text and (_is_conf_file(file) or _has_config_keys(text)):
                configs.append(Setting(text, name_of(file)))
            else:
                manifests.add_text(text, name_of(file))
    if len(configs) > 1:
        places = f"{configs[0].place} and {configs[1].place}"
        raise InputError(f"a side may have one scheduler configuration, but {places} are two")
    if not (manifests.objects or configs):
        raise InputError(f"{', '.join(paths)}: there is nothing in it to lay over the input")
    return Side(name, manifests, next(iter(configs), None))


def _is_config(path: str, *, expected: bool) -> bool:
    """Return True if `path` is a scheduler configuration, by its name or else its content.

    A pipe can be read only once, so it counts as one if `expected`.
    """
    file = Path(path)
    if path == "-" or not file.is_file():
        return not file.is_dir() and (expected or _is_conf_file(file))
    if _is_conf_file(file):
        return True
    if file.stat().st_size > LARGEST_CONFIG:
        return False
    text = read_text(path)
    if "apiVersion" not in text:
        return _has_config_keys(text)
    inputs = Inputs()
    inputs.add_text(text, path)
    return bool(inputs.scheduler_confs) and all(each.kind is ConfigMap for each in inputs.objects)


def _is_conf_file(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".conf"


def _has_config_keys(text: str) -> bool:
    return bool(re.search(r"\b(actions|tiers)\b", text))


def _short(path: str) -> str:
    return Path(path).name or path


def _distinct(sides: Sequence[Side], arguments: Sequence[str]) -> list[Side]:
    """Give the sides the shortest names that tell them apart."""
    names = [side.name for side in sides]
    if len(set(names)) < len(sides):
        names = list(arguments)
    if len(set(names)) < len(sides):
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    return [side._replace(name=name) for side, name in zip(sides, names, strict=True)]
