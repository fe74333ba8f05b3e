"""JSON merge patches. No function changes its arguments, and results share what is unchanged."""

from lahar.api.meta import Manifest


def merged(base: Manifest, patch: Manifest) -> Manifest:
    """`base` after `patch`: maps merge, null removes, and anything else replaces."""
    result = dict(base)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif type(value) is dict:
            old = result.get(key)
            result[key] = merged(old if type(old) is dict else {}, value)
        else:
            result[key] = value
    return result


def reapplied(before: Manifest, after: Manifest) -> Manifest:
    """Return the patch of `kubectl apply`: all of `after`, and null for what only `before` had."""
    patch = dict(after)
    for key, old in before.items():
        new = after.get(key)
        if type(old) is dict and (type(new) is dict or key in ("labels", "annotations")):
            patch[key] = reapplied(old, new or {})
        elif new is None:
            patch[key] = None
    return patch


def with_finalizers(manifest: Manifest, metadata: Manifest) -> Manifest:
    """The strategic patch `metadata` as a merge patch: finalizers are added and deleted by name."""
    patch = dict(metadata)
    deleted = patch.pop("$deleteFromPrimitiveList/finalizers", ())
    if deleted or patch.get("finalizers"):
        names = (*manifest["metadata"].get("finalizers", ()), *(patch.get("finalizers") or ()))
        patch["finalizers"] = [name for name in dict.fromkeys(names) if name not in deleted] or None
    return patch


def with_conditions(manifest: Manifest, conditions: list[Manifest]) -> list[Manifest]:
    """The conditions of `manifest` after a strategic merge, which matches them by type."""
    by_type = {each.get("type"): each for each in manifest.get("status", {}).get("conditions", ())}
    for condition in conditions:
        kind = condition.get("type")
        if condition.get("$patch") == "delete":
            by_type.pop(kind, None)
        else:
            by_type[kind] = merged(by_type.get(kind, {}), condition)
    return list(by_type.values())
