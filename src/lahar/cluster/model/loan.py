"""The terms on which a pod borrowed held room, as they are stored on the pod when it is bound."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

BORROWED_FROM = "lahar.dev/borrowed-from"
LOAN_TERM = "lahar.dev/loan-term"
_TERM = re.compile(r"v1,([0-9]{1,12}(?:\.[0-9]{1,9})?)")


class Loan(NamedTuple):
    lenders: tuple[str, ...]
    """The uids of the groups that hold the room."""
    seconds: float
    """The pod's time limit at its bind. Editing the limit later does not extend the loan."""

    def annotations(self) -> dict[str, str]:
        return {BORROWED_FROM: ",".join(self.lenders), LOAN_TERM: f"v1,{self.seconds:.3f}"}


def loan_of(annotations: Mapping[str, str]) -> Loan | None:
    """A loan with no term lasts for the pod's time limit, whatever that is."""
    if BORROWED_FROM not in annotations:
        return None
    term = _TERM.fullmatch(annotations.get(LOAN_TERM, ""))
    return Loan(tuple(annotations[BORROWED_FROM].split(",")), float(term[1]) if term else math.inf)
