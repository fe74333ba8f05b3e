"""Decodes the API server's JSON, even if one object in it is very deeply nested.

The server stores objects 10,000 levels deep, and Python cannot even skip one of 1,000. A list or a
watch that held one would be unreadable for good.
"""

import re
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec

from lahar.kube.transport import ApiError

T = TypeVar("T")
Json = bytes | msgspec.Raw
MAX_DEPTH = 100
_KEPT_DEPTH = MAX_DEPTH + 10  # so that an object cut short inside a list is still too deep
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


def read(decode: Callable[[Json], T], body: bytes) -> T:
    """Decode a response body. Raise ApiError if it is not the expected JSON."""
    try:
        return at_any_depth(decode, body)
    except msgspec.DecodeError:  # such as a proxy's page, or a list that was cut short
        raise ApiError(0, "the answer is not the Kubernetes API's JSON") from None


def at_any_depth(decode: Callable[[Json], T], data: Json) -> T:
    """Decode `data`. If it is too deep for Python, replace its deepest parts with null."""
    try:
        return decode(data)
    except RecursionError:
        body = bytes(data)
    kept, start = [], 0
    for opening, closing in _spans(body, _KEPT_DEPTH):
        kept.append(body[start:opening])
        start = closing
    return decode(b"null".join([*kept, body[start:]]))


def check_depth(data: Json) -> None:
    body = bytes(data)
    if body.count(b"{") + body.count(b"[") > MAX_DEPTH and any(_spans(body, MAX_DEPTH + 1)):
        raise msgspec.ValidationError(f"it is nested past the limit of {MAX_DEPTH} levels")


def _spans(body: bytes, level: int) -> Iterator[tuple[int, int]]:
    """Where each list or map at this level starts and ends."""
    start = depth = 0
    for token in _TOKEN.finditer(body):
        if token[1]:
            depth += 1
            if depth == level:
                start = token.start()
        elif token[2]:
            if depth == level:
                yield start, token.end()
            depth -= 1
