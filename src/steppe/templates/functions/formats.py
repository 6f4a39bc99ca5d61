"""JSON, YAML and TOML, laid out as Go's libraries lay them out."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml
from gotpl.funcs.sprig import text_func_map

from steppe.templates.gotpl_internals import sprintf
from steppe.templates.values import FunctionError, Functions, plain

_GOTPL_SPRIG = text_func_map()
_TAG = "tag:yaml.org,2002:"
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_DIGITS = re.compile(r"([0-9]+)")
_SEXAGESIMAL = re.compile(r"[-+]?[0-9][0-9_]*(?::[0-5]?[0-9])+(?:\.[0-9_]*)?")
_YAML_SCALARS = {
    "bool": r"[yYnN]|[Yy]es|YES|[Nn]o|NO|[Tt]rue|TRUE|[Ff]alse|FALSE|[Oo]n|ON|[Oo]ff|OFF",
    "int": r"[-+]?(?:0b[01_]+|0o?[0-7_]+|0|[1-9][0-9_]*|0x[0-9a-fA-F_]+)",
    "float": r"[-+]?(?:(?:\.[0-9]+|[0-9][0-9_]*(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"
    r"|\.(?:inf|Inf|INF))|\.(?:nan|NaN|NAN)",
    "null": r"~|[Nn]ull|NULL|",
    "merge": r"<<",
}


def _json(encode: Callable[[object], object]) -> Callable[..., object]:
    return lambda value: encode(plain(value, lambda struct: struct.as_json()))


def _unescaped_pretty_json(value: object) -> str:
    escapes = {r"\u003c": "<", r"\u003e": ">", r"\u0026": "&"}
    pretty = str(_GOTPL_SPRIG["toPrettyJson"](value))
    return re.sub(r"\\u00..|\\.", lambda escape: escapes.get(escape[0], escape[0]), pretty)


def _parse_json(text: str) -> object:
    try:
        return json.loads(text, parse_int=float) if text else {}
    except json.JSONDecodeError as error:
        raise FunctionError(
            f"the text is not valid JSON, at its line {error.lineno}: {error.msg}"
        ) from None


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}
    bool_values = yaml.CSafeLoader.bool_values | {"y": True, "n": False}


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> yaml.Node:
        is_ambiguous = _SEXAGESIMAL.fullmatch(value) or any(
            re.fullmatch(pattern, value) for pattern in _YAML_SCALARS.values()
        )
        is_date = re.match(r"\d{4}-\d\d?-\d\d?(?:$|[Tt ]\d)", value)
        style = "|" if "\n" in value else '"' if is_ambiguous or is_date else None
        return self.represent_scalar(f"{_TAG}str", value, style)

    def number(self, value: float) -> yaml.Node:
        text = sprintf("%v", value)
        tag = self.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
        return self.represent_scalar(tag, text)

    def mapping(self, value: dict[object, object]) -> yaml.Node:
        pairs = sorted(value.items(), key=lambda pair: _natural_order(str(pair[0])))
        return self.represent_mapping(f"{_TAG}map", pairs)


for _kind, _pattern in _YAML_SCALARS.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(f"(?:{_pattern})$"), None)
_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(float, _Dumper.number)
_Dumper.add_representer(dict, _Dumper.mapping)
_Dumper.add_multi_representer(list, _Dumper.represent_list)
_Dumper.add_multi_representer(int, lambda dumper, value: dumper.represent_int(int(value)))


def _natural_order(key: str) -> list[tuple[bool, int, str]]:
    """A sort key that orders numbers by value, and puts letters after other characters."""
    order: list[tuple[bool, int, str]] = []
    for piece in _DIGITS.split(key):
        is_number = _DIGITS.fullmatch(piece)
        order += [(False, int(piece), piece)] if is_number else [(c.isalpha(), 0, c) for c in piece]
    return order


def _parse_yaml(text: str) -> object:
    try:
        return next(yaml.load_all(text, _Loader), None) if text else {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise FunctionError(f"the text is not valid YAML, at its line {line}") from None


def _to_yaml(value: object) -> str:
    data = plain(value, lambda struct: {k.lower(): v for k, v in struct.fields.items()})
    return yaml.dump(data, Dumper=_Dumper, allow_unicode=True).removesuffix("\n...\n").strip()


def _to_toml(value: dict[str, Any]) -> str:
    table = plain(value, lambda struct: struct.as_json())
    return "\n".join(_toml_table(table, ())).strip()


def _toml_table(table: Any, path: tuple[str, ...]) -> Iterator[str]:
    indent, below = "  " * len(path), []
    for key, value in sorted(table.items()):
        name = _toml_key(key)
        if isinstance(value, dict):
            below.append(("[{}]", name, value))
        elif value and isinstance(value, list) and all(isinstance(each, dict) for each in value):
            below += [("[[{}]]", name, each) for each in value]
        elif value is not None:
            yield f"{indent}{name} = {_toml_value(value)}"
    for header, name, value in below:
        if not path or header == "[[{}]]":
            yield ""
        yield indent + header.format(".".join([*path, name]))
        yield from _toml_table(value, (*path, name))


def _toml_key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else _toml_value(key)


def _toml_value(value: object) -> str:
    match value:
        case list():
            return f"[{', '.join(map(_toml_value, value))}]"
        case dict():
            pairs = (f"{_toml_key(key)} = {_toml_value(value[key])}" for key in sorted(value))
            return "{" + ", ".join(pairs) + "}"
        case None:
            raise FunctionError("TOML has no null")
    return json.dumps(value, ensure_ascii=False)


FUNCTIONS: Functions = {
    "parseJSON": _parse_json,
    "parseYAML": _parse_yaml,
    "toJSON": _json(_GOTPL_SPRIG["mustToJson"]),
    "toJSONPretty": _json(_GOTPL_SPRIG["mustToPrettyJson"]),
    "toTOML": _to_toml,
    "toUnescapedJSON": _json(_GOTPL_SPRIG["mustToRawJson"]),
    "toUnescapedJSONPretty": _json(_unescaped_pretty_json),
    "toYAML": _to_yaml,
}
SPRIG: Functions = {
    "toJson": _json(_GOTPL_SPRIG["toJson"]),
    "toPrettyJson": _json(_GOTPL_SPRIG["toPrettyJson"]),
    "toRawJson": _json(_GOTPL_SPRIG["toRawJson"]),
    "mustToJson": FUNCTIONS["toJSON"],
    "mustToPrettyJson": FUNCTIONS["toJSONPretty"],
    "mustToRawJson": FUNCTIONS["toUnescapedJSON"],
}
