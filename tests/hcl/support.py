"""Short ways to evaluate HCL in a test."""

import pytest

from steppe import hcl

# An expected value: the expression parses, but has no value.
REFUSED = "(refused)"


def value_of(expression, scope=None):
    body = hcl.parse(f"x = {expression}\n", "test.hcl")
    return hcl.to_plain(hcl.evaluate(body.attributes["x"].expression, scope or hcl.Scope()))


def unfold(body, scope):
    """A body as plain values: its arguments, then `[*labels, body]` under each block's type."""
    values = {
        name: hcl.to_plain(hcl.evaluate(attribute.expression, scope))
        for name, attribute in body.attributes.items()
    }
    for block, inner in hcl.expand(body, scope):
        values.setdefault(block.type, []).append([*block.labels, unfold(block.body, inner)])
    return values


def read(text, **variables):
    return unfold(hcl.parse(text, "test.hcl"), hcl.Scope(variables))


def error_of(action, *arguments, **options):
    with pytest.raises(hcl.HclError) as caught:
        action(*arguments, **options)
    return caught.value
