"""What each account has used of each queue, decayed over time, for the plugin `fairshare`.

An account is a namespace or a user. Use is an amount times seconds, in Volcano's units.
"""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec

from lahar.api.errors import InputError

_FORGOTTEN_BELOW = 0.01


@dataclass(slots=True)
class Use:
    past: float = 0.0
    as_of: float = 0.0
    allocated: float = 0.0

    def at(self, now: float, half_life: float) -> float:
        if now <= self.as_of:
            return self.past
        left = math.exp2((self.as_of - now) / half_life)
        return self.past * left + self.allocated * (1 - left) * half_life / math.log(2)


class _Saved(msgspec.Struct, rename="camel", omit_defaults=True):
    """Volcano's `state.json`. Lahar's own copy has the last two fields as well."""

    last_cycle: Annotated[datetime, msgspec.Meta(tz=True)]
    queues: dict[str, dict[str, Annotated[float, msgspec.Meta(ge=0, le=1e100)]] | None] | None
    version: Literal[1] | None = None
    measure: str | None = None


class PastUse:
    def __init__(self) -> None:
        self.half_life = 0.0
        """0 while the plugin is off."""
        self.measure = ""
        """Names what is counted, and for whom. Use by another measure is not comparable."""
        self.queues: dict[str, dict[str, Use]] = {}
        self.revision = 0
        """Rises when saved use replaces what was counted."""
        self._restored = -math.inf

    def configure(self, half_life: float, measure: str) -> None:
        if measure != self.measure:
            self.queues = {}
        self.half_life, self.measure = half_life, measure

    def of(self, queue: str, account: str) -> Use:
        return self.queues.get(queue, {}).get(account) or Use()

    def allocate(self, queue: str, account: str, amount: float, now: float) -> None:
        """Note that the account has that much more, or less, from now on."""
        use = self.queues.setdefault(queue, {}).setdefault(account, Use(as_of=now))
        use.past, use.as_of = use.at(now, self.half_life), max(now, use.as_of)
        use.allocated += amount

    def forget_old(self, now: float) -> None:
        for queue, accounts in list(self.queues.items()):
            for account, use in list(accounts.items()):
                if not use.allocated and use.at(now, self.half_life) < _FORGOTTEN_BELOW:
                    del accounts[account]
            if not accounts:
                del self.queues[queue]

    def encode(self, now: float, *, as_volcano: bool = False) -> str:
        queues = {
            queue: {name: round(use.at(now, self.half_life), 3) for name, use in accounts.items()}
            for queue, accounts in self.queues.items()
        }
        saved = _Saved(datetime.fromtimestamp(now, UTC), dict(queues))
        if not as_volcano:
            saved.version, saved.measure = 1, self.measure
        return msgspec.json.encode(saved).decode()

    def restore(self, text: str, now: float) -> None:
        """Take over saved use, unless a later copy has been. Raises InputError."""
        try:
            saved = msgspec.json.decode(text, type=_Saved)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InputError(str(error)) from None
        saved_at = saved.last_cycle.timestamp()
        if saved_at <= self._restored or saved.measure not in (None, self.measure):
            return
        self._restored, self.revision = saved_at, self.revision + 1
        for accounts in self.queues.values():
            for use in accounts.values():
                use.past, use.as_of = 0.0, now
        for queue, stored in (saved.queues or {}).items():
            for account, past in (stored or {}).items():
                use = self.queues.setdefault(queue, {}).setdefault(account, Use())
                use.past, use.as_of = Use(past, saved_at).at(now, self.half_life), now
