"""Parses a type in a `variable` block or `convert`, such as `list(object({ port = number }))`."""

from steppe.hcl.ast import Call, Expression, Literal, Name, ObjectOf, TupleOf
from steppe.hcl.errors import HclError, quoted
from steppe.hcl.types import ListType, MapType, ObjectType, Primitive, SetType, TupleType, Type

_PRIMITIVES = {primitive.value: primitive for primitive in Primitive}
_COLLECTIONS: dict[str, type[ListType | SetType | MapType]] = {
    "list": ListType,
    "set": SetType,
    "map": MapType,
}
_EXAMPLES = {name: f"{name}(string)" for name in _COLLECTIONS} | {
    "tuple": "tuple([string, number])",
    "object": "object({ name = string })",
}


def parse_type(expression: Expression) -> Type:
    span = expression.span
    match expression:
        case Name(name=name) if name in _PRIMITIVES:
            return _PRIMITIVES[name]
        case Call(name=name, arguments=[element]) if name in _COLLECTIONS:
            return _COLLECTIONS[name](parse_type(element))
        case Call(name="tuple", arguments=[TupleOf(items=elements)]):
            return TupleType(tuple(map(parse_type, elements)))
        case Call(name="object", arguments=[ObjectOf(items=items)]):
            return ObjectType({_attribute_name(key): parse_type(part) for key, part in items})
        case Name(name=name) | Call(name=name) if name in _EXAMPLES:
            raise HclError(span, f"this type takes one argument, as in {_EXAMPLES[name]}")
        case Name(name=name) | Call(name=name):
            known = {*_PRIMITIVES, *_EXAMPLES} - {name}
            raise HclError(span, f"{quoted(name)} is not a type", misspelt=name, known=known)
    raise HclError(span, "a type is required, without quotes: string or list(number), for example")


def _attribute_name(key: Expression) -> str:
    if isinstance(key, Literal) and isinstance(key.value, str):
        return key.value
    raise HclError(key.span, "an attribute name is required")
