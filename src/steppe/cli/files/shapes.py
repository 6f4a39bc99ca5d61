"""A small HCL file as the API's JSON, by a table of what each block may hold."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from steppe.cli.http.client import Document
from steppe.hcl import Attribute, Block, Body, HclError, Scope, evaluate, to_plain


def value_of(attribute: Attribute) -> object:
    return to_plain(evaluate(attribute.expression, Scope({})))


class Shape(NamedTuple):
    field: str
    settings: Mapping[str, str] | None  # the field of each; None for any keys, as they are
    blocks: Mapping[str, "Shape"] = {}
    repeats: bool = False
    label: str = ""  # the field that takes it
    read: Callable[[Attribute], object] = value_of


def decode(body: Body, shape: Shape) -> Document:
    if shape.settings is None:
        return _free_form(body)
    document: Document = {}
    for name, attribute in body.attributes.items():
        if name not in shape.settings:
            message = f'unknown setting "{name}"'
            raise HclError(attribute.span, message, misspelt=name, known=shape.settings)
        document[shape.settings[name]] = shape.read(attribute)
    for block in body.blocks:
        if not (inner := shape.blocks.get(name := block.type)):
            message = f'unknown block "{name}"'
            raise HclError(block.span, message, misspelt=name, known=shape.blocks)
        if inner.repeats:
            document.setdefault(inner.field, []).append(_block(block, inner))
        elif inner.field in document:
            raise HclError(block.span, f'"{name}" is given twice')
        else:
            document[inner.field] = _block(block, inner)
    return document


def _block(block: Block, shape: Shape) -> Document:
    if len(block.labels) != bool(shape.label):
        raise HclError(block.span, f'"{block.type}" takes {"one" if shape.label else "no"} name')
    return dict(zip([shape.label], block.labels, strict=False)) | decode(block.body, shape)


def _free_form(body: Body) -> Document:
    if body.blocks:
        raise HclError(body.blocks[0].span, "only settings go here, and no blocks")
    return {name: value_of(attribute) for name, attribute in body.attributes.items()}
