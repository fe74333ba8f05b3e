"""The informer cache that the controllers share."""

from collections.abc import Callable, KeysView
from typing import Any, TypeVar

from lahar.api.meta import Object

K = TypeVar("K", bound=Object)


class Store:
    """Objects by kind and key.

    An object replaced under the same name is a deletion, then a creation.
    """

    def __init__(self) -> None:
        self._objects: dict[type[Object], dict[str, Any]] = {}
        self._handlers: dict[type[Object], list[Callable[[Any, Any], None]]] = {}

    @property
    def kinds(self) -> KeysView[type[Object]]:
        return self._objects.keys()

    def watch(
        self, kind: type[K], handler: Callable[[K | None, K | None], None] | None = None
    ) -> dict[str, K]:
        """Return the live cache of `kind`.

        After each change, `handler` gets the old and new object.
        """
        handlers = self._handlers.setdefault(kind, [])
        if handler:
            handlers.append(handler)
        return self._objects.setdefault(kind, {})

    def put(self, obj: Object) -> None:
        objects, key = self._objects[type(obj)], obj.key
        old = objects.get(key)
        if old is not None and old.metadata.uid != obj.metadata.uid:
            self.remove(old)
            old = None
        objects[key] = obj
        for handler in self._handlers[type(obj)]:
            handler(old, obj)

    def remove(self, obj: Object) -> None:
        objects, key = self._objects[type(obj)], obj.key
        old = objects.get(key)
        if old is None or old.metadata.uid != obj.metadata.uid:
            return
        if old.metadata.resource_version != obj.metadata.resource_version:
            self.put(obj)  # its last state may be new, such as a pod's success
            old = obj
        del objects[key]
        for handler in self._handlers[type(obj)]:
            handler(old, None)
