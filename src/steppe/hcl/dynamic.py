"""Expands `dynamic` blocks into one block for each element of a collection."""

from collections.abc import Iterator

from steppe.hcl.ast import Block, Body, Name
from steppe.hcl.errors import BadValue, HclError, quoted
from steppe.hcl.evaluator import evaluate, evaluate_to
from steppe.hcl.limits import CALL_COST
from steppe.hcl.scope import Scope
from steppe.hcl.values import Value, as_string, entries, mismatch
from steppe.model.errors import InvalidKind

_ARGUMENTS = ("for_each", "iterator", "labels")


def expand(body: Body, scope: Scope) -> list[tuple[Block, Scope]]:
    """The blocks directly in a body, each with the scope in which to evaluate and expand it."""
    expanded: list[tuple[Block, Scope]] = []
    for block in body.blocks:
        try:
            for made in _generate(block, scope) if block.type == "dynamic" else [(block, scope)]:
                scope.budget.spend(CALL_COST)
                scope.budget.spend_on_text(len(made[0].type) + sum(map(len, made[0].labels)))
                scope.budget.spend_on_text(sum(map(len, made[0].body.attributes)))
                expanded.append(made)
        except BadValue as error:
            raise HclError(block.span, str(error), error.invalid_kind) from None
    return expanded


def _generate(block: Block, scope: Scope) -> Iterator[tuple[Block, Scope]]:
    content = _content(block)
    attributes = block.body.attributes
    iterator = _iterator_name(block)
    for key, value in evaluate_to(entries, attributes["for_each"].expression, scope):
        inner = scope.child({iterator: {"key": key, "value": value}})
        labels = evaluate(attributes["labels"].expression, inner) if "labels" in attributes else ()
        yield Block(block.span, block.labels[0], _as_labels(labels), content), inner


def _content(block: Block) -> Body:
    if len(block.labels) != 1:
        raise BadValue('a dynamic block needs one label, the type to make: dynamic "port"')
    for name, attribute in block.body.attributes.items():
        if name not in _ARGUMENTS:
            cause = f"a dynamic block has no argument {quoted(name)}"
            raise HclError(attribute.span, cause, misspelt=name, known=_ARGUMENTS)
    if "for_each" not in block.body.attributes:
        raise BadValue('a dynamic block needs the argument "for_each"', InvalidKind.MISSING_PART)
    match block.body.blocks:
        case [Block(type="content", labels=[], body=content)]:
            return content
    raise BadValue(
        'a dynamic block needs exactly one block, "content", with no labels',
        InvalidKind.MISSING_PART,
    )


def _iterator_name(block: Block) -> str:
    if not (attribute := block.body.attributes.get("iterator")):
        return block.labels[0]
    if not isinstance(attribute.expression, Name):
        raise HclError(attribute.expression.span, "the iterator must be a name, without quotes")
    return attribute.expression.name


def _as_labels(labels: Value) -> tuple[str, ...]:
    if not isinstance(labels, tuple):
        raise mismatch("a list of labels", labels)
    return tuple(map(as_string, labels))
