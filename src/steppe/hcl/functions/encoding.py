"""Functions that encode and decode: Base64, URLs, JSON, CSV and YAML."""

import base64
import csv
import io
import json
from urllib.parse import quote_plus

from steppe.hcl import ast
from steppe.hcl.errors import BadValue, HclError
from steppe.hcl.functions.function import Function, anything
from steppe.hcl.json_syntax import key_text, read_json
from steppe.hcl.limits import STEP_COST
from steppe.hcl.scope import Scope
from steppe.hcl.source import SourceText
from steppe.hcl.values import List, Value, as_string

# Go escapes these so that JSON can sit inside a web page.
_UNSAFE_IN_HTML = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}


def from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text.replace("\r", "").replace("\n", ""), validate=True)
    except ValueError:
        raise BadValue("the text is not valid Base64") from None


def from_utf8(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise BadValue("the result is not valid UTF-8") from None


def to_json(value: Value) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).translate(_UNSAFE_IN_HTML)
    if isinstance(value, tuple):
        return f"[{','.join(map(to_json, value))}]"
    if isinstance(value, dict):
        members = [f"{to_json(key)}:{to_json(value[key])}" for key in sorted(value)]
        return f"{{{','.join(members)}}}"
    return "null" if value is None else as_string(value)


def _jsonencode(scope: Scope, value: Value) -> str:
    return to_json(scope.budget.spend_on(value, times=STEP_COST))


def _jsondecode(scope: Scope, text: str) -> Value:
    marks = sum(map(text.count, ",:[{"))
    scope.budget.spend(marks * 3 * STEP_COST)
    try:
        return _constant(read_json(SourceText("JSON", text)))
    except HclError as error:
        raise BadValue(f"{error.span}: {error.cause}", error.invalid_kind) from None


def _constant(node: ast.Expression) -> Value:
    if isinstance(node, ast.ObjectOf):
        return {key_text(key): _constant(item) for key, item in node.items}
    if isinstance(node, ast.TupleOf):
        return tuple(map(_constant, node.items))
    assert isinstance(node, ast.Literal)
    return node.value


def _csvdecode(scope: Scope, text: str) -> List:
    scope.budget.spend((text.count(",") + text.count("\n")) * STEP_COST)
    try:
        rows = [row for row in csv.reader(io.StringIO(text, newline=None), strict=True) if row]
    except csv.Error as error:
        raise BadValue(f"the text is not valid CSV: {error}") from None
    if not rows or len(set(rows[0])) < len(rows[0]):
        raise BadValue("the first line must name each column once")
    header, *records = rows
    for number, record in enumerate(records, 1):
        if len(record) != len(header):
            raise BadValue(f"record {number} has {len(record)} fields, not {len(header)}")
    return List(dict(zip(header, record, strict=True)) for record in records)


def _urlencode(scope: Scope, text: str) -> str:
    scope.budget.spend(len(text))
    return quote_plus(text)


def _yamlencode(scope: Scope, value: Value) -> str:
    from steppe.hcl.functions.yaml_codec import encode

    return encode(value, scope.budget)


def _yamldecode(scope: Scope, text: str) -> Value:
    from steppe.hcl.functions.yaml_codec import decode

    return decode(text, scope.budget)


FUNCTIONS = {
    "base64decode": Function(lambda text: from_utf8(from_base64(text)), as_string),
    "base64encode": Function(lambda text: base64.b64encode(text.encode()).decode(), as_string),
    "csvdecode": Function(_csvdecode, as_string, scoped=True),
    "jsondecode": Function(_jsondecode, as_string, scoped=True),
    "jsonencode": Function(_jsonencode, anything, scoped=True),
    "urlencode": Function(_urlencode, as_string, scoped=True),
    "yamldecode": Function(_yamldecode, as_string, scoped=True),
    "yamlencode": Function(_yamlencode, anything, scoped=True),
}
