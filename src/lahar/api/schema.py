"""OpenAPI schemas of the API types, in the structural form that a CRD needs."""

from collections.abc import Mapping

from msgspec import inspect

from lahar.api.meta import Manifest, ObjectMeta
from lahar.api.pod import PodTemplate

Overrides = Mapping[type, Mapping[str, Manifest]]
"""By type and field, keywords to add to its schema. If they include `type`, they replace it."""

_KEEP_UNKNOWN = "x-kubernetes-preserve-unknown-fields"
_QUANTITY: Manifest = {
    "x-kubernetes-int-or-string": True,
    "anyOf": [{"type": "integer"}, {"type": "string"}],
    "pattern": r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)"
    r"([KMGTPE]i|[numkMGTPE]|[eE][+-]?([0-9]+\.?[0-9]*|\.[0-9]+))?$",
}
_SCALARS: dict[type, Manifest] = {
    inspect.StrType: {"type": "string"},
    inspect.BoolType: {"type": "boolean"},
    inspect.FloatType: {"type": "number"},
    inspect.DateTimeType: {"type": "string", "format": "date-time"},
}
# These gain fields with each release of Kubernetes, so their unknown fields are not pruned.
_KUBERNETES_TYPES = (PodTemplate, ObjectMeta)


def schema_of(declared: object, overrides: Overrides) -> Manifest:
    return _schema(inspect.type_info(declared), overrides, keep_unknown=False)


def _schema(info: inspect.Type, overrides: Overrides, *, keep_unknown: bool) -> Manifest:
    def of(inner: inspect.Type) -> Manifest:
        return _schema(inner, overrides, keep_unknown=keep_unknown)

    match info:
        case inspect.StructType():
            return _object(
                info, overrides, keep_unknown=keep_unknown or info.cls in _KUBERNETES_TYPES
            )
        case inspect.UnionType():
            choices = [each for each in info.types if not isinstance(each, inspect.NoneType)]
            return of(choices[0]) if len(choices) == 1 else dict(_QUANTITY)
        case inspect.DictType(value_type=inspect.AnyType()):
            return {"type": "object", _KEEP_UNKNOWN: True}
        case inspect.DictType():
            return {"type": "object", "additionalProperties": of(info.value_type)}
        case inspect.CollectionType():
            return {"type": "array", "items": of(info.item_type)}
        case inspect.IntType():
            return {"type": "integer", "format": "int64" if keep_unknown else "int32"}
    return dict(_SCALARS[type(info)])


def _object(info: inspect.StructType, overrides: Overrides, *, keep_unknown: bool) -> Manifest:
    properties = {
        field.encode_name: _schema(field.type, overrides, keep_unknown=keep_unknown)
        for field in info.fields
    }
    for name, keywords in overrides.get(info.cls, {}).items():
        properties[name] = keywords if "type" in keywords else properties[name] | keywords
    schema: Manifest = {"type": "object", "properties": properties}
    if required := [field.encode_name for field in info.fields if field.required]:
        schema["required"] = required
    if keep_unknown:
        schema[_KEEP_UNKNOWN] = True
    return schema
