"""Writes strings and integers as HCL literals."""

import json


def hcl_literal(value: str | int) -> str:
    if isinstance(value, int):
        return str(value)
    return '"' + "".join(map(_escape, value)).replace("${", "$${").replace("%{", "%%{") + '"'


def _escape(character: str) -> str:
    if character in '"\\\n\r\t':
        return json.dumps(character)[1:-1]
    return character if character.isprintable() else f"\\U{ord(character):08x}"
