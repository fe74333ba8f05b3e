"""Turns a file's bytes into plain data, as kubectl would, within limits."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import yaml

from lahar.api.errors import InputError

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000
"""Aliases may add this many values to a file, and ten more for each character of it."""

_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(0b[01]+|0o?[0-7]+|0x[\da-f]+|0|[1-9]\d*)", re.ASCII | re.IGNORECASE)
_FLOAT = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?", re.ASCII)
_SLIPS = {
    r"^ *\t": "a tab is used to indent; YAML needs spaces",
    "\N{NO-BREAK SPACE}": "there is a non-breaking space here or just above; retype it",
    "^```": "remove the ``` lines of Markdown",
}
_NO_KEY, _MERGE = object(), object()


def decode_text(data: bytes) -> str:
    """UTF-8, -16 or -32, with or without a byte-order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: this is not UTF-8 text; save the file as UTF-8") from None


def parse_documents(text: str) -> Iterator[tuple[int, Any]]:
    """Each document that is not empty, with its first line. Null values are left out."""
    if not text.lstrip().startswith(("{", "[")):
        return _yaml_documents(text)
    try:
        return iter(list(_json_documents(text)))
    except json.JSONDecodeError as error:
        # YAML in flow style begins as JSON does.
        try:
            return iter(list(_yaml_documents(text)))
        except InputError:
            if not re.match(r'[\s\[{]*"', text):
                raise
            raise InputError(f"line {error.lineno}: bad JSON: {error.msg}") from None


def _json_documents(text: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(parse_float=_number, parse_constant=str)
    line, counted, position = 1, 0, 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, position), position
        try:
            document, position = decoder.raw_decode(text, position)
            if isinstance(document, dict | list):
                _drop_nulls(document)
            if _SURROGATE.search(text, counted, position):
                json.dumps(document, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise InputError(f"line {line}: a \\u escape stands for half a character") from None
        except RecursionError:
            raise _too_deep(line) from None
        except json.JSONDecodeError:
            raise
        except ValueError:
            raise InputError(f"line {line}: a number has too many digits") from None
        if document is not None:
            yield line, document


def _drop_nulls(value: dict[str, Any] | list[Any], depth: int = 1) -> None:
    """Remove nulls in place: to the API server, a null field is an absent one."""
    if depth > MAX_DEPTH:
        raise RecursionError
    nulls = False
    for child in value.values() if isinstance(value, dict) else value:
        if child is None:
            nulls = True
        elif type(child) is dict or type(child) is list:
            _drop_nulls(child, depth + 1)
    if nulls and isinstance(value, dict):
        for key in [key for key, child in value.items() if child is None]:
            del value[key]
    elif nulls and isinstance(value, list):
        value[:] = [child for child in value if child is not None]


@dataclass(slots=True)
class _Collection:
    """A map or a list whose end has not been read yet."""

    value: Any
    anchor: str | None
    size: int = 1
    height: int = 1
    key: Any = _NO_KEY
    inherited: dict[str, Any] | None = None

    def take(self, value: Any, line: int) -> None:
        if type(self.value) is list:
            if value is not None:
                self.value.append(value)
        elif self.key is _NO_KEY:
            self.key = value if value is _MERGE else _key(value, line)
            if self.key in self.value:
                raise InputError(f"line {line}: {self.key} is given twice; is a --- line missing?")
        elif self.key is _MERGE:
            self.key = _NO_KEY
            for source in value if type(value) is list else [value]:
                if type(source) is not dict:
                    raise InputError(f"line {line}: << can only merge maps")
                self.inherited = source | (self.inherited or {})
        else:
            self.value[self.key], self.key = value, _NO_KEY

    def close(self) -> Any:
        value = self.inherited | self.value if self.inherited else self.value
        if type(value) is dict and None in value.values():
            return {key: child for key, child in value.items() if child is not None}
        return value


def _yaml_documents(text: str) -> Iterator[tuple[int, Any]]:
    try:
        yield from _build(yaml.parse(text, yaml.CSafeLoader), MAX_ALIASED_VALUES + 10 * len(text))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cause = " ".join(filter(None, (error.problem, error.context)))
        line = mark.line + 1 if mark else 1
        # The parser may notice the slip only on the line after it.
        nearby = "\n".join(text.split("\n", line)[max(line - 2, 0) : line])
        for pattern, slip in _SLIPS.items():
            if re.search(pattern, nearby, re.MULTILINE):
                cause = slip
        raise InputError(f"line {line}: bad YAML: {cause}") from None
    except yaml.YAMLError as error:
        raise InputError(f"bad YAML: {str(error).splitlines()[0]}") from None


def _build(events: Iterator[Any], allowance: int) -> Iterator[tuple[int, Any]]:
    """Assemble documents from parser events with no recursion, counting what aliases add."""
    anchors: dict[str, tuple[Any, int, int]] = {}
    stack: list[_Collection] = []
    first_line = 1
    for event in events:
        kind, line = type(event), event.start_mark.line + 1
        if kind is yaml.ScalarEvent:
            is_key = bool(stack) and type(stack[-1].value) is dict and stack[-1].key is _NO_KEY
            value = _MERGE if is_key and event.value == "<<" else _scalar(event)
            size, height, anchor = 1 + len(event.value) // 64, 0, event.anchor
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(stack) >= MAX_DEPTH:
                raise _too_deep(line)
            first_line = first_line if stack else line
            stack.append(_Collection({} if kind is yaml.MappingStartEvent else [], event.anchor))
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            done = stack.pop()
            value, size, height, anchor = done.close(), done.size, done.height, done.anchor
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise InputError(f"line {line}: no anchor &{event.anchor} comes before this alias")
            (value, size, height), anchor = anchors[event.anchor], None
            allowance -= size
            if allowance < 0:
                raise InputError(f"line {line}: aliases expand past the limit of a million values")
            if len(stack) + height > MAX_DEPTH:
                raise _too_deep(line)
        else:
            continue
        if anchor is not None and value is not _MERGE:
            anchors[anchor] = value, size, height
        if stack:
            parent = stack[-1]
            parent.size += size
            parent.height = max(parent.height, height + 1)
            parent.take(value, line)
        elif value is not None:
            yield (first_line if height else line), value


def _scalar(event: Any) -> Any:
    if event.tag in ("!", "tag:yaml.org,2002:str") or (event.tag is None and event.style):
        return event.value
    return _plain(event.value) if len(event.value) < 100 else event.value


@lru_cache(maxsize=4096)
def _plain(text: str) -> Any:
    """An unquoted scalar as kubectl reads it: `no` is false, `010` is 8, `1:30` is text."""
    if text in _WORDS:
        return _WORDS[text]
    digits = text.replace("_", "") if text[0] != "_" else text
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.fullmatch(r"[-+]?0\d+", digits) else 0)
    return _number(digits) if _FLOAT.fullmatch(digits) else text


def _number(text: str) -> int | float | str:
    """JSON, which kubectl sends, does not tell 2.0 from 2."""
    value = float(text)
    if not math.isfinite(value):
        return text
    return int(value) if value.is_integer() and abs(value) < 1e21 else value


def _key(value: Any, line: int) -> str:
    if value is None or isinstance(value, dict | list):
        raise InputError(f"line {line}: a key must be text; is this a template, not yet rendered?")
    return value if isinstance(value, str) else json.dumps(value)


def _too_deep(line: int) -> InputError:
    return InputError(f"line {line}: values are nested past the limit of {MAX_DEPTH} levels")
