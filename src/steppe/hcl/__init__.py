"""Parses and evaluates HCL, keeping source positions for errors. Knows nothing of jobs.

Syntax
    parse(text, filename) -> Body                     HCL 2
    parse_expression(text, filename) -> Expression    a value typed on a command line
    parse_json(text, filename) -> Body                a JSON object, as attributes of literals
    Body(attributes: {name: Attribute}, blocks), Block(type, labels, body),
    Attribute(name, expression). Each has a `span`, and so has every expression.
    references(expression) -> [("local", "x"), ...]   the names it reads, to order evaluation

Evaluation
    Scope(variables, base_dir=None, keep_unknown=False), and scope.child(more_variables).
        A scope and its children share one budget of work. File functions need `base_dir`.
        With `keep_unknown`, an unknown name gives its own source text: "${attr.kernel.name}".
    evaluate(expression, scope) -> Value
    expand(body, scope) -> [(Block, Scope), ...]      its blocks in order, `dynamic` expanded
    parse_type(expression) -> Type                    also STRING, NUMBER, BOOL, ANY, ListType(t)...
    convert(value, type, span) -> Value               null stays None under every type
    to_plain(value)                                   as JSON would give it: lists and floats

    A Value is None, a bool, a str, an int (every whole number), a Fraction, a tuple (lists and
    sets are subclasses) or a dict (maps are a subclass). `describe(value)` gives "a string".

Configuration files
    steppe.hcl.config.parse_config(text, filename) reads HCL 1 or its JSON form into a
    table of entries, each HclEntry(span, key, value) holding a scalar, a tuple or another table.

Errors
    Bad input raises HclError. `raise HclError(node.span, cause)` points at any node; adding
    `misspelt=name, known=names` suggests the nearest name. The limits are in `limits`.
"""

from steppe.hcl.ast import Attribute, Block, Body, Expression
from steppe.hcl.dynamic import expand
from steppe.hcl.errors import HclError
from steppe.hcl.evaluator import evaluate
from steppe.hcl.json_syntax import parse_json
from steppe.hcl.parser import parse, parse_expression
from steppe.hcl.references import references
from steppe.hcl.scope import Scope
from steppe.hcl.source import Span
from steppe.hcl.type_expressions import parse_type
from steppe.hcl.types import ANY, BOOL, NUMBER, STRING, ListType, MapType, Type, convert
from steppe.hcl.values import Value, describe, to_plain

__all__ = [
    "ANY", "BOOL", "NUMBER", "STRING", "Attribute", "Block", "Body", "Expression", "HclError",
    "ListType", "MapType", "Scope", "Span", "Type", "Value", "convert", "describe", "evaluate",
    "expand", "parse", "parse_expression", "parse_json", "parse_type", "references", "to_plain",
]  # fmt: skip
