"""Reads and writes YAML and JSON by kubectl's rules, with limits on nesting and aliases."""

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
MAX_ALIASED_IN_CONFIG = 100_000

_MAX_NUMBER_LENGTH = 100
_STRING_TAG = "tag:yaml.org,2002:str"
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
_COMMON_MISTAKES = {
    r"^ *\t": "a tab is used to indent; YAML needs spaces",
    "\N{NO-BREAK SPACE}": "there is a non-breaking space here or just above; retype it",
    "^```": "remove the ``` lines of Markdown",
}
_NO_KEY, _MERGE = object(), object()


class DocumentError(InputError):
    """A file is malformed at `line`. The message may quote a few words of the file."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line = line


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML leaves `y` and `1e3` unquoted, which kubectl reads as a boolean and a number.
        ambiguous = len(text) < _MAX_NUMBER_LENGTH and not isinstance(_plain(text), str)
        return self.represent_scalar(_STRING_TAG, text, "'" if ambiguous else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def format_yaml(*documents: object) -> str:
    """Return the documents as YAML, with their keys in the given order and no aliases."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False)


def decode_text(data: bytes) -> str:
    """Decode UTF-8, -16 or -32, with or without a byte-order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DocumentError(line, "this is not UTF-8 text; save the file as UTF-8") from None


def parse_config_file(text: str) -> Any:
    """Return the one document of a configuration file, or None if the file is empty."""
    documents = parse_documents(text, strict=False, max_aliased=MAX_ALIASED_IN_CONFIG)
    _, document = next(documents, (1, None))
    for line, _ in documents:
        raise DocumentError(line, "a second document starts here, and there may be only one")
    return document


def parse_documents(
    text: str, *, strict: bool = True, max_aliased: int | None = None
) -> Iterator[tuple[int, Any]]:
    """Yield the first line and the data of each document that is not empty, without null values.

    A repeated YAML key is an error if `strict`; otherwise its last value wins, as in Go.
    """
    as_yaml = _yaml_documents(text, strict, max_aliased or MAX_ALIASED_VALUES + 10 * len(text))
    if not text.lstrip().startswith(("{", "[")):
        return as_yaml
    try:
        return iter(list(_json_documents(text)))
    except json.JSONDecodeError as error:
        # YAML in flow style begins as JSON does.
        try:
            return iter(list(as_yaml))
        except InputError:
            if not re.match(r'[\s\[{]*"', text):
                raise
            raise DocumentError(error.lineno, f"bad JSON: {error.msg}") from None


def _json_documents(text: str) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(parse_float=_number, parse_constant=str)
    line, counted, position = 1, 0, 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, position), position
        try:
            document, position = decoder.raw_decode(text, position)
            if isinstance(document, dict | list) and not _is_plain(text[counted:position]):
                _drop_nulls(document)
            if _SURROGATE.search(text, counted, position):
                json.dumps(document, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise DocumentError(line, "a \\u escape stands for half a character") from None
        except RecursionError:
            raise _too_deep(line) from None
        except json.JSONDecodeError:
            raise
        except ValueError:
            raise DocumentError(line, "a number has too many digits") from None
        if document is not None:
            yield line, document


def _is_plain(text: str) -> bool:
    """Return True if this JSON surely has no null and is not too deep, which spares a walk."""
    return "null" not in text and text.count("{") + text.count("[") <= MAX_DEPTH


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

    def add(self, value: Any, line: int, strict: bool) -> None:
        if type(self.value) is list:
            if value is not None:
                self.value.append(value)
        elif self.key is _NO_KEY:
            self.key = value if value is _MERGE else _key(value, line)
            if strict and self.key in self.value:
                raise DocumentError(line, f"{self.key} is given twice; is a --- line missing?")
        elif self.key is _MERGE:
            self.key = _NO_KEY
            for source in value if type(value) is list else [value]:
                if type(source) is not dict:
                    raise DocumentError(line, "<< can only merge maps")
                self.inherited = source | (self.inherited or {})
        else:
            self.value[self.key], self.key = value, _NO_KEY

    def close(self) -> Any:
        value = self.inherited | self.value if self.inherited else self.value
        if type(value) is dict and None in value.values():
            return {key: child for key, child in value.items() if child is not None}
        return value


def _yaml_documents(text: str, strict: bool, max_aliased: int) -> Iterator[tuple[int, Any]]:
    try:
        yield from _build(yaml.parse(text, yaml.CSafeLoader), strict, max_aliased)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cause = " ".join(filter(None, (error.problem, error.context)))
        line = mark.line + 1 if mark else 1
        # The parser may notice a mistake only on the line after it.
        nearby = "\n".join(text.split("\n", line)[max(line - 2, 0) : line])
        for pattern, mistake in _COMMON_MISTAKES.items():
            if re.search(pattern, nearby, re.MULTILINE):
                cause = mistake
        raise DocumentError(line, f"bad YAML: {cause}") from None
    except (yaml.YAMLError, UnicodeEncodeError) as error:
        raise InputError(f"bad YAML: {str(error).splitlines()[0]}") from None


def _build(events: Iterator[Any], strict: bool, max_aliased: int) -> Iterator[tuple[int, Any]]:
    """Assemble documents from parser events with no recursion, counting what aliases add."""
    anchors: dict[str, tuple[Any, int, int]] = {}
    stack: list[_Collection] = []
    first_line, aliased = 1, 0
    for event in events:
        kind, line = type(event), event.start_mark.line + 1
        if kind is yaml.ScalarEvent:
            is_key = bool(stack) and type(stack[-1].value) is dict and stack[-1].key is _NO_KEY
            merges = is_key and event.value == "<<" and not event.style
            value = _MERGE if merges else _scalar(event)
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
                raise DocumentError(line, f"no anchor &{event.anchor} comes before this alias")
            (value, size, height), anchor = anchors[event.anchor], None
            aliased += size
            if aliased > max_aliased:
                raise DocumentError(
                    line, f"aliases expand past the limit of {max_aliased:,} values"
                )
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
            parent.add(value, line, strict)
        elif value is not None:
            yield (first_line if height else line), value


def _scalar(event: Any) -> Any:
    if event.tag in ("!", _STRING_TAG) or (event.tag is None and event.style):
        return event.value
    return _plain(event.value) if len(event.value) < _MAX_NUMBER_LENGTH else event.value


@lru_cache(maxsize=4096)
def _plain(text: str) -> Any:
    """Read an unquoted scalar as kubectl does: `no` is false, `010` is 8, `1:30` is text."""
    if text in _WORDS:
        return _WORDS[text]
    digits = text.replace("_", "") if text[0] != "_" else text
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.fullmatch(r"[-+]?0\d+", digits) else 0)
    return _number(digits) if _FLOAT.fullmatch(digits) else text


def _number(text: str) -> int | float | str:
    """Parse a float. A whole one becomes an int, as kubectl sends 2.0 as 2."""
    value = float(text)
    if not math.isfinite(value):
        return text
    return int(value) if value.is_integer() and abs(value) < 1e21 else value


def _key(value: Any, line: int) -> str:
    if value is None or isinstance(value, dict | list):
        raise DocumentError(line, "a key must be text; is this a template, not yet rendered?")
    return value if isinstance(value, str) else json.dumps(value)


def _too_deep(line: int) -> InputError:
    return DocumentError(line, f"values are nested past the limit of {MAX_DEPTH} levels")
