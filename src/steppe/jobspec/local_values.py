"""Evaluates `locals` blocks, whose values may refer to one another in any order."""

from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from steppe.hcl import Attribute, Block, HclError, Scope, Value, evaluate, references
from steppe.hcl.errors import quoted
from steppe.jobspec.decode import check_labels, unknown


def resolve_locals(blocks: Iterable[Block], scope: Scope) -> dict[str, Value]:
    written: dict[str, Attribute] = {}
    for block in blocks:
        check_labels(block, 0)
        for stray in block.body.blocks:
            raise unknown(stray, "the locals block", ())
        written |= block.body.attributes  # as in Nomad, a later block overrides an earlier one
    values: dict[str, Value] = {}
    inner = scope.child({"local": values})
    for name in _in_order(written):
        values[name] = evaluate(written[name].expression, inner)
    return values


def _in_order(written: dict[str, Attribute]) -> Iterator[str]:
    reads = {
        name: [key for root, key in references(attribute.expression) if root == "local"]
        for name, attribute in written.items()
    }
    sorter = TopologicalSorter(
        {name: [key for key in keys if key and key in written] for name, keys in reads.items()}
    )
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        cause = f"local {quoted(cycle[0])} depends on itself: {' -> '.join(cycle)}"
        raise HclError(written[cycle[0]].span, cause) from None
    postponed: list[str] = []  # `local[key]` may read any other local, so it goes last
    while sorter.is_active():
        ready = sorter.get_ready()
        postponed += (name for name in ready if None in reads[name])
        batch = [name for name in ready if None not in reads[name]]
        if not batch:
            batch, postponed = postponed, []
        yield from batch
        sorter.done(*batch)
