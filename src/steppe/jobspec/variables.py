"""Input variables: their declarations, and the values that a caller gives them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from steppe import hcl
from steppe.hcl import Attribute, Block, Expression, HclError, Scope, Span, Type, Value
from steppe.hcl.ast import Literal
from steppe.hcl.errors import quoted
from steppe.hcl.evaluator import evaluate_to
from steppe.hcl.source import SourceText
from steppe.hcl.types import common_type
from steppe.hcl.values import as_bool, as_string, normalized
from steppe.jobspec.decode import check_labels, unknown
from steppe.jobspec.json_blocks import is_json
from steppe.model.errors import Invalid, InvalidKind

_ARGUMENTS = ("type", "default", "description")
_RULE_ARGUMENTS = ("condition", "error_message")


class VariableInputs(NamedTuple):
    """The sources of variables' values, from lowest precedence to highest. Defaults are lowest."""

    environment: Mapping[str, str]
    files: Iterable[tuple[str, str]]  # name, text
    flags: Mapping[str, str]
    strict: bool  # whether a value for an undeclared variable is an error


class _Variable(NamedTuple):
    span: Span
    name: str
    type: Type | None
    default: Expression | None
    rules: tuple[Block, ...] = ()


def resolve_variables(
    blocks: Iterable[Block], inputs: VariableInputs, scope: Scope
) -> dict[str, Value]:
    """Each variable's value. `scope` has no names, since no default or input may refer to any."""
    declared: dict[str, _Variable] = {}
    for variable in (each for block in blocks for each in _declare(block, scope)):
        if (first := declared.setdefault(variable.name, variable)) is not variable:
            cause = f"variable {quoted(first.name)} is already declared, on line {first.span.line}"
            raise HclError(variable.span, cause)
    defaults = [(name, each.default) for name, each in declared.items() if each.default]
    values: dict[str, Value] = {}
    for name, expression in (*defaults, *_given(declared, inputs)):
        values[name] = _value(declared[name], expression, scope)
    for name, variable in declared.items():
        if name not in values:
            remedy = f"give it a default, -var {name}=VALUE, a -var-file or NOMAD_VAR_{name}"
            raise HclError(
                variable.span,
                f"variable {quoted(name)} has no value: {remedy}",
                InvalidKind.NO_VALUE,
            )
        for rule in variable.rules:
            _enforce(rule, name, scope.child({"var": {name: values[name]}}))
    return values


def _declare(block: Block, scope: Scope) -> Iterator[_Variable]:
    attributes = block.body.attributes
    if block.type == "variables":
        check_labels(block, 0)
        _check_members(block, attributes)
        for name, each in attributes.items():
            yield _Variable(each.span, name, _type_of(each.expression, scope), each.expression)
        return
    check_labels(block, 1)
    _check_members(block, _ARGUMENTS, "validation")
    default = attributes["default"].expression if "default" in attributes else None
    if "type" in attributes:
        kind: Type | None = hcl.parse_type(attributes["type"].expression)
    else:
        kind = _type_of(default, scope) if default else None
    yield _Variable(block.span, block.labels[0], kind, default, block.body.blocks)


def _type_of(default: Expression, scope: Scope) -> Type:
    return evaluate_to(lambda value: common_type([value]), default, scope)


def _check_members(block: Block, arguments: Iterable[str], *blocks: str) -> None:
    nodes: list[Attribute | Block] = [
        *(each for name, each in block.body.attributes.items() if name not in arguments),
        *(each for each in block.body.blocks if each.type not in blocks),
    ]
    if nodes:
        raise unknown(nodes[0], f"the {block.type} block", [*arguments, *blocks])


def _given(
    declared: dict[str, _Variable], inputs: VariableInputs
) -> Iterator[tuple[str, Expression]]:
    for name, variable in declared.items():
        if (text := inputs.environment.get(source := f"NOMAD_VAR_{name}")) is not None:
            yield name, _typed(variable, text, source)
    for filename, text in inputs.files:
        for name, attribute in _read_file(filename, text).items():
            if name in declared:
                yield name, attribute.expression
            elif inputs.strict:
                raise HclError(attribute.span, _undeclared(name), misspelt=name, known=declared)
    for name, text in inputs.flags.items():
        if name in declared:
            yield name, _typed(declared[name], text, f"-var {name}")
        elif inputs.strict:
            span = Span(SourceText("-var", f"{name}={text}"), 0, len(name))
            raise HclError(span, _undeclared(name), misspelt=name, known=declared)


def _undeclared(name: str) -> str:
    return f"the job file declares no variable {quoted(name)}"


def _read_file(filename: str, text: str) -> dict[str, Attribute]:
    body = (hcl.parse_json if is_json(text) else hcl.parse)(text, filename)
    for block in body.blocks:
        raise HclError(block.span, "a variable file holds only lines such as name = value")
    return body.attributes


def _typed(variable: _Variable, text: str, source: str) -> Expression:
    """Takes text from a flag or the environment literally, unless the type needs an expression."""
    if variable.type not in (None, hcl.STRING, hcl.NUMBER):
        return hcl.parse_expression(text, source)
    try:
        text.encode()
    except UnicodeEncodeError:
        raise Invalid(f"{source}: the value is not UTF-8 text") from None
    return Literal(Span(SourceText(source, text), 0, len(text)), normalized(text))


def _value(variable: _Variable, expression: Expression, scope: Scope) -> Value:
    value = hcl.evaluate(expression, scope)
    try:
        return hcl.convert(value, variable.type or hcl.ANY, expression.span)
    except HclError as error:
        raise HclError(
            error.span, f"variable {quoted(variable.name)}: {error.cause}", error.invalid_kind
        ) from None


def _enforce(rule: Block, name: str, scope: Scope) -> None:
    check_labels(rule, 0)
    _check_members(rule, _RULE_ARGUMENTS)
    if len(rule.body.attributes) < len(_RULE_ARGUMENTS):
        raise HclError(
            rule.span,
            "a validation block needs condition and error_message",
            InvalidKind.MISSING_PART,
        )
    condition, message = (rule.body.attributes[each].expression for each in _RULE_ARGUMENTS)
    if not evaluate_to(as_bool, condition, scope):
        reason = evaluate_to(as_string, message, scope)
        raise HclError(condition.span, f"variable {quoted(name)} has an invalid value: {reason}")
