"""Compares two manifests by meaning, as clients rewrite quantities, durations and defaults."""

from contextlib import suppress

from lahar.api.duration import parse_duration
from lahar.api.errors import InputError
from lahar.api.quantity import parse_quantity

_IMPLIED: dict[str, object] = {"protocol": "TCP", "mode": "hard", "divisor": "0"}


def first_change(path: str, old: object, new: object) -> str | None:
    """The path of the first field that differs. Absent, empty and zero are all the same."""
    if old == new or not (old or new):
        return None
    if isinstance(old or new, dict) and isinstance(new or old, dict):
        before, after = (each if isinstance(each, dict) else {} for each in (old, new))
        pairs = [
            (f"{path}.{key}", before.get(key, _IMPLIED.get(key)), after.get(key, _IMPLIED.get(key)))
            for key in before | after
        ]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = [(f"{path}[{index}]", each, new[index]) for index, each in enumerate(old)]
    else:
        return None if _same_amount(str(old), str(new)) else path
    return next(filter(None, (first_change(*pair) for pair in pairs)), None)


def _same_amount(old: str, new: str) -> bool:
    for parse in (parse_quantity, parse_duration):
        with suppress(InputError):
            return parse(old) == parse(new)
    return False
