"""The plugins that a Job may name in `spec.plugins`, and their flags."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

Flags = dict[str, Any]

_ROLES = {"master": "master", "worker": "worker"}
JOB_PLUGINS: dict[str, Flags] = {
    "env": {},
    "pytorch": {
        **_ROLES,
        "port": 23456,
        "wait-master-enabled": False,
        "wait-master-timeout": 300,
        "wait-master-image": "busybox:1.36.1",
    },
    "mpi": {**_ROLES, "port": 22},
    "tensorflow": {
        "ps": "ps",
        "worker": "worker",
        "chief": "chief",
        "evaluator": "evaluator",
        "port": 2222,
    },
    "ray": {
        "head": "head",
        "headContainer": "head",
        "worker": "worker",
        "workerContainer": "worker",
        "port": 6379,
        "dashboardPort": 8265,
        "clientPort": 10001,
    },
    "hcclrank": _ROLES,
    "svc": {
        "publish-not-ready-addresses": False,
        "disable-network-policy": False,
        "inject-hosts-env": True,
    },
    "ssh": {
        "ssh-key-file-path": "/root/.ssh",
        "ssh-private-key": "",
        "ssh-public-key": "",
        "ssh-port": 22,
    },
}
"""Each plugin's flags with their defaults, in the order in which the plugins edit a pod."""

_IMPLIED = {"tensorflow": ("svc",), "mpi": ("svc", "ssh"), "pytorch": ("svc",), "ray": ("svc",)}
_BOOLEANS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}
_FLAG = re.compile(r"--?([A-Za-z][\w-]{0,60})(?:=(.*))?", re.ASCII | re.DOTALL)


def with_implied(plugins: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """Return `plugins` plus those that they depend on, such as svc for pytorch."""
    return {needed: () for name in plugins for needed in _IMPLIED.get(name, ())} | dict(plugins)


def read_flags(plugin: str, arguments: Sequence[str]) -> tuple[Flags, list[str]]:
    """Parse a known plugin's arguments as Go flags. Return the flags and a list of errors.

    The errors never quote a value, which may be a private key.
    """
    flags = dict(JOB_PLUGINS[plugin])
    problems = []
    rest = enumerate(arguments)
    for position, argument in rest:
        match = _FLAG.fullmatch(argument)
        if match is None:
            problems.append(f"argument {position} is not of the form --flag=value")
            continue
        name, text = match.groups()
        if name not in flags:
            known = ", ".join(f"--{flag}" for flag in flags) or "none"
            problems.append(f"--{name} is not one of its flags ({known})")
            continue
        if text is None:
            text = "true" if isinstance(flags[name], bool) else next(rest, (0, None))[1]
        try:
            flags[name] = _value(name, text, flags[name])
        except ValueError as expected:
            problems.append(f"--{name} needs {expected}")
    return flags, problems


def _value(name: str, text: str | None, default: object) -> str | int | bool:
    if text is None:
        raise ValueError("a value")
    if isinstance(default, bool):
        if text.lower() not in _BOOLEANS:
            raise ValueError("true or false")
        return _BOOLEANS[text.lower()]
    if isinstance(default, int):
        if not re.fullmatch("[0-9]{1,9}", text):
            raise ValueError("a whole number")
        if name.lower().endswith("port") and not 0 < int(text) < 65536:
            raise ValueError("a port from 1 to 65535")
        return int(text)
    return text
