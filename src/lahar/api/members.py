"""Evaluates the member selectors of a HyperNode."""

from collections.abc import Callable, Mapping

import re2

from lahar.api.errors import InputError, at
from lahar.api.scheduling import MemberSelector
from lahar.api.selectors import matches

Matcher = Callable[[str, Mapping[str, str]], bool]
"""Takes the name and labels of a node or HyperNode, and returns True if it is a member."""


def member_matcher(selector: MemberSelector) -> Matcher:
    """Compile `selector`. As in Go, a pattern may match anywhere in the name, in linear time."""
    if exact := selector.exact_match:
        return lambda name, labels: name == exact.name
    if selector.regex_match:
        options = re2.Options()
        options.log_errors = False
        pattern = selector.regex_match.pattern
        try:
            search = re2.compile(pattern, options).search
        except re2.error:
            raise InputError(f"regexMatch: {pattern[:60]!r} is not a regular expression") from None
        return lambda name, labels: search(name) is not None
    if selector.label_match:
        with at("labelMatch"):
            requirements = selector.label_match.compile()
        if not requirements:
            raise InputError("labelMatch: it is empty, so it selects nothing")
        return lambda name, labels: matches(requirements, labels)
    raise InputError("a member needs exactMatch, regexMatch or labelMatch")
