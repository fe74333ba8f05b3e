"""Removes secrets from the API server's errors, before they reach logs, Events and statuses."""

import json
import re
from collections.abc import Iterator

from lahar.api.meta import Manifest

_MIN_SECRET_LENGTH = 6  # hiding values such as "1" or "true" would only garble the message
# The server quotes the whole object, not only the patch, when it cannot decode the result.
_PATCHED_OBJECT = re.compile(r'(?<=patch: Invalid value: )"(?:[^"\\]++|\\.)*+"')


def without_secrets(message: str, sent: Manifest) -> str:
    """`message` without the env values of a pod or Job, or the data of a Secret or ConfigMap."""
    message = _PATCHED_OBJECT.sub("[hidden]", message)
    values = {
        each for each in _secrets(sent) if isinstance(each, str) and len(each) >= _MIN_SECRET_LENGTH
    }
    for value in sorted(values, key=len, reverse=True):
        for form in (json.dumps(value, ensure_ascii=False)[1:-1], value):
            message = message.replace(form, "[hidden]")
    return message


def _secrets(sent: Manifest) -> Iterator[object]:
    for field in ("data", "stringData"):
        yield from (sent.get(field) or {}).values()
    left: list[object] = [sent]
    while left:
        match part := left.pop():
            case dict():
                if isinstance(env := part.get("env"), list):
                    yield from (each.get("value") for each in env if isinstance(each, dict))
                left += part.values()
            case list():
                left += part
