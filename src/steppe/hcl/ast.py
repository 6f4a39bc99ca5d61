"""The syntax tree of HCL 2.

A chain such as `a + b + c` is one flat node, so the tree is no deeper than the text is nested.
"""

from msgspec import Struct

from steppe.hcl.source import Span
from steppe.hcl.values import Value


class Expression(Struct, frozen=True):
    span: Span


class Literal(Expression, frozen=True):
    value: Value


class Name(Expression, frozen=True):
    name: str


class Parentheses(Expression, frozen=True):
    inner: Expression


class TemplateExpression(Expression, frozen=True):
    """A string with interpolations or directives. Its parts are joined as text."""

    parts: tuple[Expression, ...]


class TemplateFor(Expression, frozen=True):
    """`%{ for }`: the results of a loop, joined as text."""

    loop: "For"


class TupleOf(Expression, frozen=True):
    items: tuple[Expression, ...]


class ObjectOf(Expression, frozen=True):
    items: tuple[tuple[Expression, Expression], ...]


class Call(Expression, frozen=True):
    name: str
    arguments: tuple[Expression, ...]
    expands_last: bool


class Unary(Expression, frozen=True):
    operator: str
    operand: Expression


class BinaryOperation(Expression, frozen=True):
    """Binary operators applied from left to right."""

    first: Expression
    rest: tuple[tuple[str, Expression], ...]


class Conditional(Expression, frozen=True):
    condition: Expression
    then: Expression
    otherwise: Expression


class For(Expression, frozen=True):
    """Makes an object when it has a `key`, and a tuple otherwise."""

    key_name: str | None
    value_name: str
    collection: Expression
    value: Expression
    key: Expression | None = None
    condition: Expression | None = None
    grouped: bool = False


class GetAttribute(Struct, frozen=True):
    span: Span
    name: str


class IndexAccess(Struct, frozen=True):
    span: Span
    key: Expression


class Splat(Struct, frozen=True):
    span: Span
    each: "tuple[TraversalStep, ...]"


TraversalStep = GetAttribute | IndexAccess | Splat


class Traversal(Expression, frozen=True):
    origin: Expression
    steps: tuple[TraversalStep, ...]


class Attribute(Struct, frozen=True):
    span: Span
    name: str
    expression: Expression


class Block(Struct, frozen=True):
    span: Span
    type: str
    labels: tuple[str, ...]
    body: "Body"


class Body(Struct, frozen=True):
    span: Span
    attributes: dict[str, Attribute]
    blocks: tuple[Block, ...]
