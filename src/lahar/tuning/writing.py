"""Writes the chosen configuration as the user's own file with the changes made in it."""

import io
import os
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML

from lahar.api.documents import parse_config_file
from lahar.api.errors import InputError
from lahar.sim.inputs.files import files_in
from lahar.tuning.edits import apply
from lahar.tuning.space import Candidate
from lahar.tuning.store import write_whole

HEADER = "# Written by `lahar tune`"
_MANIFESTS = (".yaml", ".yml", ".json")


def check_target(path: Path, sources: Sequence[str], *, named: bool) -> None:
    """Refuse, before a long search, a file that cannot or must not be written.

    One that the user has not `named` is replaced only if an earlier search wrote it.
    """
    try:
        target = path.resolve()
        for source in (Path(each) for each in sources if each != "-"):
            if target.exists() and any(map(target.samefile, files_in(source))):
                raise InputError("it is one of the inputs; name another file with --write")
            if target.is_relative_to(source.resolve()) and target.suffix.lower() in _MANIFESTS:
                raise InputError(f"it would be read as part of {source}; end its name in .conf")
        if target.exists() and not target.is_file():
            raise InputError("it is not a regular file")
        if not target.parent.is_dir():
            raise InputError(f"there is no directory {path.parent}")
        if not os.access(target.parent, os.W_OK):
            raise InputError(f"the directory {path.parent} cannot be written to")
        if target.exists() and not named and not target.read_bytes().startswith(HEADER.encode()):
            raise InputError("it exists already; name it or another file with --write")
    except (OSError, RuntimeError) as error:
        raise InputError(getattr(error, "strerror", None) or str(error)) from None


def write_config(path: Path, original: str, chosen: Candidate) -> list[str]:
    """Returns warnings."""
    text = _with_layout(original, chosen)
    changes = "".join(f"#   {' '.join(str(edit).split())}\n" for edit in chosen.edits)
    header = f"{HEADER}, with these changes:\n{changes}" if changes else f"{HEADER}, unchanged.\n"
    try:
        write_whole(path.resolve(), (header + (text or chosen.text)).encode())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return [] if text else [f"{path} has all your settings, but not their comments and layout"]


def _with_layout(original: str, chosen: Candidate) -> str | None:
    """None if the result would not be what was simulated, as when a changed value has an alias."""
    yaml, output = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 4096
    if dashes := re.search(r"(?m)^( +)- +plugins:", original):
        yaml.indent(mapping=2, sequence=len(dashes[1]) + 2, offset=len(dashes[1]))
    # Whatever it makes of a file that only Lahar's own reader takes, the settings are not lost.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        document = yaml.load(original)
        apply(document, chosen.edits)
        yaml.dump(document, output)
        if parse_config_file(output.getvalue()) == parse_config_file(chosen.text):
            return output.getvalue()
    return None
