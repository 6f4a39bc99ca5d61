"""Compiling a filter into a predicate on one record."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from msgspec import inspect

from steppe.api.filter.budget import FilterBudget
from steppe.api.filter.operators import build_test
from steppe.api.filter.selectors import SEQUENCES, follow, present, shape_of
from steppe.api.filter.syntax import Expression, Junction, Not, Quantifier, Selector, parse
from steppe.model.errors import Invalid
from steppe.model.record import Record

_STEPS_PER_ITEM = 3  # of `any` or `all`
_RECORD = ""  # the name under which the record itself is bound; no filter can bind it

_Values: TypeAlias = dict[str, Any]
_Shapes: TypeAlias = dict[str, inspect.Type]
_Predicate: TypeAlias = Callable[[_Values], bool]


def compile_filter(text: str, kind: type[Record]) -> Callable[[Record], bool]:
    """Raises Invalid for a bad filter. So does the predicate, once it has used up its budget."""
    budget = FilterBudget()
    predicate = _Compiler(budget).compile(parse(text), {_RECORD: shape_of(kind)})

    def matches(record: Record) -> bool:
        budget.next_record()
        return predicate({_RECORD: record})

    return matches


class _Compiler:
    def __init__(self, budget: FilterBudget) -> None:
        self._budget = budget

    def compile(self, expression: Expression, shapes: _Shapes) -> _Predicate:
        if isinstance(expression, Not):
            operand = self.compile(expression.operand, shapes)
            return lambda values: not operand(values)
        if isinstance(expression, Junction):
            operands = [self.compile(each, shapes) for each in expression.operands]
            combine = all if expression.every else any
            return lambda values: combine(operand(values) for operand in operands)
        if isinstance(expression, Quantifier):
            return self._quantifier(expression, shapes)
        select, shape = self._selector(expression.selector, shapes)
        name = ".".join(expression.selector)
        test = build_test(expression.operator, expression.literal, shape, name, self._budget)
        return lambda values: test(select(values))

    def _quantifier(self, quantifier: Quantifier, shapes: _Shapes) -> _Predicate:
        select, shape = self._selector(quantifier.selector, shapes)
        names, combine = quantifier.names, all if quantifier.every else any
        bound = _bound_shapes(present(shape), ".".join(quantifier.selector), len(names))
        body = self.compile(quantifier.body, shapes | dict(zip(names, bound, strict=True)))

        def results(values: _Values) -> Iterable[bool]:
            for each in _bindings(select(values), len(names)):
                self._budget.spend(_STEPS_PER_ITEM)
                yield body(values | dict(zip(names, each, strict=True)))

        return lambda values: combine(results(values))

    def _selector(
        self, selector: Selector, shapes: _Shapes
    ) -> tuple[Callable[[_Values], Any], inspect.Type]:
        is_bound = selector[0] != _RECORD and selector[0] in shapes
        root, parts = (selector[0], selector[1:]) if is_bound else (_RECORD, selector)
        steps, shape = follow(shapes[root], parts, ".".join(selector))

        def select(values: _Values) -> Any:
            value = values[root]
            for step in steps:
                if value is None:
                    break
                value = step(value)
            self._budget.spend_on(value)
            return value

        return select, shape


def _bound_shapes(shape: inspect.Type, name: str, count: int) -> tuple[inspect.Type, ...]:
    """The types of the names that `any` or `all` binds.

    Two names take the key or position, and the value. One takes a map's key or a list's item.
    """
    if isinstance(shape, inspect.DictType):
        return (shape.key_type, shape.value_type)[:count]
    if isinstance(shape, SEQUENCES):
        return (inspect.IntType(), shape.item_type)[-count:]
    if isinstance(shape, inspect.AnyType):
        return (shape,) * count
    raise Invalid(f"invalid filter: {name}: any and all need a list or a map")


def _bindings(collection: object, count: int) -> Iterable[tuple[object, ...]]:
    if isinstance(collection, Mapping):
        return (pair[:count] for pair in collection.items())
    if isinstance(collection, list | tuple):
        return (pair[-count:] for pair in enumerate(collection))
    return ()
