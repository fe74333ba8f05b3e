"""What a plugin from another package is, and what it sees. All of this is public.

Amounts are in the units of Kubernetes' quantities: cores, bytes and devices.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray


class Pod(Protocol):
    """Stands for all pods that ask the same of a node, so it has no name and no labels."""

    @property
    def requests(self) -> Mapping[str, float]:
        """The effective request, without zeros."""

    @property
    def queue(self) -> str: ...


class Nodes(Protocol):
    """Every node at once. All columns are in the same order, and none may be changed."""

    def __len__(self) -> int: ...

    def label(self, key: str) -> NDArray[np.str_]:
        """The empty string where a node lacks it."""

    def allocatable(self, resource: str) -> NDArray[np.float64]: ...

    def free(self, resource: str) -> NDArray[np.float64]:
        """What no pod uses and nobody holds. Only `score` may ask."""


class Job(Protocol):
    """A PodGroup. One that Lahar makes for a Volcano Job has that Job's labels."""

    @property
    def namespace(self) -> str: ...

    @property
    def queue(self) -> str: ...

    @property
    def labels(self) -> Mapping[str, str]: ...

    @property
    def min_resources(self) -> Mapping[str, float]: ...


class Plugin:
    """Override any of the three methods. Their answers must depend only on what they are given.

    The constructor's named parameters are the plugin's `arguments` in the configuration. It may
    refuse one by raising ValueError.
    """

    def filter(self, pod: Pod, nodes: Nodes) -> ArrayLike | None:
        """True for each node that may ever take the pod; None allows all."""
        return None

    def score(self, pod: Pod, nodes: Nodes) -> ArrayLike | None:
        """A number for each node, added to other plugins' scores; None has no preference."""
        return None

    def job_order(self, job: Job) -> float:
        """Lower goes first in its queue, among jobs that earlier plugins rank as equal."""
        return 0.0
