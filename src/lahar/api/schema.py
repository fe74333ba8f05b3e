"""OpenAPI schemas of the API types, in the structural form that a CRD needs."""

from collections.abc import Mapping

from msgspec import inspect

from lahar.api.meta import Manifest, ObjectMeta
from lahar.api.pod import PodTemplate

Amendments = Mapping[type, Mapping[str, Manifest]]
"""By type and field: keywords to add to its schema or, if they give a `type`, all of it."""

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
# These are Kubernetes' to define and they grow with each release, so no field of theirs is pruned.
_FOREIGN = (PodTemplate, ObjectMeta)


def schema_of(declared: object, amendments: Amendments) -> Manifest:
    return _schema(inspect.type_info(declared), amendments, foreign=False)


def _schema(info: inspect.Type, amendments: Amendments, *, foreign: bool) -> Manifest:
    def of(inner: inspect.Type) -> Manifest:
        return _schema(inner, amendments, foreign=foreign)

    match info:
        case inspect.StructType():
            return _object(info, amendments, foreign=foreign or info.cls in _FOREIGN)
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
            return {"type": "integer", "format": "int64" if foreign else "int32"}
    return dict(_SCALARS[type(info)])


def _object(info: inspect.StructType, amendments: Amendments, *, foreign: bool) -> Manifest:
    properties = {
        field.encode_name: _schema(field.type, amendments, foreign=foreign) for field in info.fields
    }
    for name, keywords in amendments.get(info.cls, {}).items():
        properties[name] = keywords if "type" in keywords else properties[name] | keywords
    schema: Manifest = {"type": "object", "properties": properties}
    if required := [field.encode_name for field in info.fields if field.required]:
        schema["required"] = required
    if foreign:
        schema[_KEEP_UNKNOWN] = True
    return schema
