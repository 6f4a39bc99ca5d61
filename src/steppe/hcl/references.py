"""The names that an expression reads, found without evaluating it."""

from msgspec.structs import astuple

from steppe.hcl import ast


def references(expression: ast.Expression) -> list[tuple[str, str | None]]:
    """List the variables read: `local.a.b` and `local["a"]` both give ("local", "a").

    `local` and `local[x]` give ("local", None).
    """
    found: list[tuple[str, str | None]] = []
    pending: list[tuple[object, frozenset[str | None]]] = [(expression, frozenset())]
    while pending:
        node, bound = pending.pop()
        match node:
            case ast.Name(name=name) if name not in bound:
                found.append((name, None))
            case ast.Traversal(origin=ast.Name(name=name), steps=steps) if name not in bound:
                found.append((name, _constant_key(steps[0])))
                pending.append((steps, bound))
            case ast.For():
                inner = bound | {node.key_name, node.value_name}
                pending.append(((node.key, node.value, node.condition), inner))
                pending.append((node.collection, bound))
            case ast.Expression() | ast.IndexAccess() | ast.Splat():
                pending.append((astuple(node), bound))
            case tuple():
                pending += [(part, bound) for part in reversed(node)]
    return found


def _constant_key(step: ast.TraversalStep) -> str | None:
    match step:
        case ast.GetAttribute(name=key) | ast.IndexAccess(key=ast.Literal(value=str(key))):
            return key
    return None
