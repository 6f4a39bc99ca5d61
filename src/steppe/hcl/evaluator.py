"""Evaluates expressions. Each step, and each value read or made, is charged to the work budget."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Any, TypeVar

from steppe.hcl import ast
from steppe.hcl.errors import BadValue, HclError, quoted
from steppe.hcl.limits import CALL_COST, LONG_NUMBER_COST, MAX_EVALUATION_DEPTH, STEP_COST
from steppe.hcl.operators import BINARY, index
from steppe.hcl.scope import Scope
from steppe.hcl.source import Span
from steppe.hcl.type_expressions import parse_type
from steppe.hcl.types import convert, unify
from steppe.hcl.values import (
    Fields,
    Items,
    List,
    Set,
    Value,
    as_bool,
    as_number,
    as_string,
    describe,
    entries,
    mismatch,
    normalized,
)

_T = TypeVar("_T")

_WIDEST_PADDING = 256  # of spaces kept around an unknown name


def evaluate(expression: ast.Expression, scope: Scope) -> Value:
    budget = scope.budget
    budget.depth += 1
    try:
        if budget.depth > MAX_EVALUATION_DEPTH:
            budget.exhaust("this expression passes the limit on nesting")
        budget.spend(STEP_COST)
        return _EVALUATORS[type(expression)](expression, scope)
    except BadValue as error:
        raise HclError(expression.span, str(error), error.invalid_kind) from None
    finally:
        budget.depth -= 1


def evaluate_to(coerce: Callable[[Value], _T], expression: ast.Expression, scope: Scope) -> _T:
    return _coerced(coerce, evaluate(expression, scope), expression.span)


def _coerced(coerce: Callable[[Value], _T], value: Value, span: Span) -> _T:
    try:
        return coerce(value)
    except BadValue as error:
        raise HclError(span, str(error), error.invalid_kind) from None


def _evaluate_or_error(expression: ast.Expression, scope: Scope) -> Value | HclError:
    try:
        return evaluate(expression, scope)
    except HclError as error:
        scope.budget.spend(CALL_COST + error.size)  # raises if the error was a limit
        return error


def _literal(node: ast.Literal, scope: Scope) -> Value:
    return scope.budget.spend_on(node.value)


def _parentheses(node: ast.Parentheses, scope: Scope) -> Value:
    return evaluate(node.inner, scope)


def _template(node: ast.TemplateExpression, scope: Scope) -> Value:
    texts = [evaluate_to(as_string, part, scope) for part in node.parts]
    return scope.budget.spend_on(normalized("".join(texts)))


def _template_for(node: ast.TemplateFor, scope: Scope) -> Value:
    iterations = _iterations(node.loop, scope)
    return "".join([evaluate_to(as_string, node.loop.value, inner) for inner in iterations])


def _tuple(node: ast.TupleOf, scope: Scope) -> Value:
    return tuple([evaluate(item, scope) for item in node.items])


def _object(node: ast.ObjectOf, scope: Scope) -> Value:
    fields: Fields = {}
    for key, item in node.items:
        if isinstance(key, ast.Traversal) and isinstance(key.origin, ast.Name):
            cause = "this key is ambiguous: quote it, or put it in parentheses to use its value"
            if all(map(_is_constant, key.steps)):
                raise HclError(key.span, cause)
        name = evaluate_to(as_string, key, scope)
        fields[name] = evaluate(item, scope)
    return fields


def _unary(node: ast.Unary, scope: Scope) -> Value:
    if node.operator == "!":
        return not evaluate_to(as_bool, node.operand, scope)
    return scope.budget.spend_on(-evaluate_to(as_number, node.operand, scope))


def _operation(node: ast.BinaryOperation, scope: Scope) -> Value:
    """`&&` and `||` evaluate both sides, as Nomad's do."""
    result = evaluate(node.first, scope)
    for symbol, operand in node.rest:
        coerce, apply = BINARY[symbol]
        left, right = _coerced(coerce, result, node.span), evaluate_to(coerce, operand, scope)
        if coerce is as_number and not (type(left) is type(right) is int):
            scope.budget.spend(LONG_NUMBER_COST)
        result = scope.budget.spend_on(apply(left, right))
    return result


def _conditional(node: ast.Conditional, scope: Scope) -> Value:
    """The branch not taken may fail. If it does not, its type affects the result's type."""
    taken, other = node.then, node.otherwise
    if not evaluate_to(as_bool, node.condition, scope):
        taken, other = other, taken
    result, alternative = evaluate(taken, scope), _evaluate_or_error(other, scope)
    if isinstance(alternative, HclError):
        return result
    scope.budget.spend_on((result, alternative))
    try:
        return unify([result, alternative])[0]
    except BadValue:
        kinds = f"{describe(result)} and {describe(alternative)}"
        raise BadValue(f"the results of this conditional, {kinds}, have no common type") from None


def _iterations(node: ast.For, scope: Scope) -> Iterator[Scope]:
    for key, value in evaluate_to(entries, node.collection, scope):
        scope.budget.spend(STEP_COST)
        names = {node.key_name: key} if node.key_name else {}
        inner = scope.child(names | {node.value_name: value})
        if node.condition is None or evaluate_to(as_bool, node.condition, inner):
            yield inner


def _for(node: ast.For, scope: Scope) -> Value:
    if node.key is None:
        return tuple([evaluate(node.value, inner) for inner in _iterations(node, scope)])
    groups: dict[str, list[Value]] = {}
    for inner in _iterations(node, scope):
        key = evaluate_to(as_string, node.key, inner)
        if key in groups and not node.grouped:
            cause = f'the key {quoted(key)} is made twice; to group values, put "..." after them'
            raise HclError(node.key.span, cause)
        groups.setdefault(key, []).append(evaluate(node.value, inner))
    return {key: tuple(group) if node.grouped else group[0] for key, group in groups.items()}


def _name(node: ast.Name, scope: Scope) -> Value:
    return scope.budget.spend_on(_resolve(node, (), scope))


def _traversal(node: ast.Traversal, scope: Scope) -> Value:
    """Only the part that is reached is charged, not the whole of `var` or `local`."""
    if isinstance(node.origin, ast.Name):
        return scope.budget.spend_on(_resolve(node.origin, node.steps, scope))
    return _follow(evaluate(node.origin, scope), node.steps, scope)


def _resolve(root: ast.Name, steps: Sequence[ast.TraversalStep], scope: Scope) -> Value:
    if owner := scope.defining(root.name):
        return _follow(owner.variables[root.name], steps, scope)
    if not scope.keep_unknown:
        cause = f"there is no variable named {quoted(root.name)}"
        raise HclError(root.span, cause, misspelt=root.name, known=scope.names())
    path = list(takewhile(_is_constant, steps))
    text = _source_text(root.span.through(path[-1].span) if path else root.span)
    scope.budget.spend(len(text))
    return _follow(text, steps[len(path) :], scope)


def _is_constant(step: ast.TraversalStep) -> bool:
    if isinstance(step, ast.IndexAccess):
        return isinstance(step.key, ast.Literal)
    return isinstance(step, ast.GetAttribute)


def _source_text(span: Span) -> str:
    """An unknown reference as `${...}` text, with its original spaces if it stands alone there."""
    text = span.source.text
    before = text[max(0, span.start - _WIDEST_PADDING) : span.start]
    after = text[span.end : span.end + _WIDEST_PADDING]
    if before.rstrip(" ").endswith("${") and after.lstrip(" ").startswith("}"):
        return before[before.rindex("${") :] + span.text + after[: after.index("}") + 1]
    return f"${{{span.text}}}"


def _follow(value: Value, steps: Sequence[ast.TraversalStep], scope: Scope) -> Value:
    scope.budget.spend(STEP_COST * len(steps) + 1)
    for step in steps:
        if isinstance(step, ast.Splat):
            value = _splat(value, step, scope)
        elif isinstance(step, ast.IndexAccess):
            value = _element(value, evaluate(step.key, scope), step.span)
        elif isinstance(value, dict):
            value = _element(value, step.name, step.span)
        else:
            raise HclError(step.span, f"{describe(value)} has no attribute {quoted(step.name)}")
    return value


def _element(collection: Value, key: Value, span: Span) -> Value:
    try:
        return index(collection, key)
    except BadValue as error:
        known = collection if isinstance(collection, dict) else ()
        name = key if isinstance(key, str) else ""
        raise HclError(span, str(error), error.invalid_kind, misspelt=name, known=known) from None


def _splat(value: Value, splat: ast.Splat, scope: Scope) -> Value:
    if value is None:
        return ()
    items = value if isinstance(value, tuple) else (value,)
    results = [_follow(item, splat.each, scope) for item in items]
    return List(results) if isinstance(value, List | Set) else tuple(results)


def _call(node: ast.Call, scope: Scope) -> Value:
    scope.budget.spend(CALL_COST)
    if node.name in _SPECIAL_FORMS:
        return _SPECIAL_FORMS[node.name](node, scope)
    from steppe.hcl.functions.catalog import FUNCTIONS  # most files call none

    if not (function := FUNCTIONS.get(node.name)):
        cause = f"there is no function named {quoted(node.name)}"
        raise HclError(node.span, cause, misspelt=node.name, known=[*FUNCTIONS, *_SPECIAL_FORMS])
    arguments = [evaluate(argument, scope) for argument in node.arguments]
    if node.expands_last:
        arguments += _coerced(_expandable, arguments.pop(), node.arguments[-1].span)
    try:
        return function.call(tuple(arguments), scope)
    except BadValue as error:
        raise BadValue(f"{node.name}(): {error}", error.invalid_kind) from None


def _expandable(value: Value) -> Items:
    if not isinstance(value, tuple):
        raise mismatch('before "...", a list', value)
    return value


def _try(node: ast.Call, scope: Scope) -> Value:
    if not node.arguments or node.expands_last:
        raise BadValue("try() takes one or more expressions, each written out")
    for argument in node.arguments[:-1]:
        if not isinstance(result := _evaluate_or_error(argument, scope), HclError):
            return result
    return evaluate(node.arguments[-1], scope)


def _can(node: ast.Call, scope: Scope) -> Value:
    if len(node.arguments) != 1 or node.expands_last:
        raise BadValue("can() takes one expression")
    return not isinstance(_evaluate_or_error(node.arguments[0], scope), HclError)


def _convert(node: ast.Call, scope: Scope) -> Value:
    if len(node.arguments) != 2 or node.expands_last:
        raise BadValue("convert() takes a value and a type")
    subject, spelling = node.arguments
    scope.budget.spend(spelling.span.end - spelling.span.start)
    value = scope.budget.spend_on(evaluate(subject, scope), times=STEP_COST)
    return scope.budget.spend_on(convert(value, parse_type(spelling), subject.span))


# These take their arguments unevaluated.
_SPECIAL_FORMS: dict[str, Callable[[ast.Call, Scope], Value]] = {
    "try": _try,
    "can": _can,
    "convert": _convert,
}

_EVALUATORS: dict[type[ast.Expression], Callable[[Any, Scope], Value]] = {
    ast.Literal: _literal,
    ast.Name: _name,
    ast.Parentheses: _parentheses,
    ast.TemplateExpression: _template,
    ast.TemplateFor: _template_for,
    ast.TupleOf: _tuple,
    ast.ObjectOf: _object,
    ast.Call: _call,
    ast.Unary: _unary,
    ast.BinaryOperation: _operation,
    ast.Conditional: _conditional,
    ast.For: _for,
    ast.Traversal: _traversal,
}
