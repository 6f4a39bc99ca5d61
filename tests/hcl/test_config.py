"""Agent configuration: HCL 1 and JSON."""

import pytest

from steppe.hcl.config import HclTable, parse_config
from tests.hcl.support import error_of


def plain(setting):
    """A table as a list of pairs, since its keys may repeat."""
    if isinstance(setting, HclTable):
        return [(entry.key, plain(entry.value)) for entry in setting.entries]
    return tuple(map(plain, setting)) if isinstance(setting, tuple) else setting


def settings(text):
    return plain(parse_config(text, "agent.hcl"))


VALUES = {
    "true": True,
    "-12": -12,
    "0x1F": 31,
    "0755": 493,
    "1.5e2": 150.0,
    r'"a\n\t\"\\ \u00e9 \x41 \101"': 'a\n\t"\\ é A A',
    '"$5 ${env("A")} %{b}"': '$5 ${env("A")} %{b}',
    r'"{{ GetInterfaceIP \"eth0\" }}"': '{{ GetInterfaceIP "eth0" }}',
    '[1, "a", [],\n # b\n {c = 2},\n]': (1, "a", (), [("c", 2)]),
    "<<E\n  a ${b} \\n\nE": "  a ${b} \\n\n",
    "<<-E\n    a\n  b\n  E": "  a\nb\n",
    "<<-E\n    a\n b\n  E": "    a\n b\n",
}


@pytest.mark.parametrize("text", VALUES)
def test_value(text):
    assert repr(settings(f"a = {text}\n")) == repr([("a", VALUES[text])])


@pytest.mark.parametrize(
    "text",
    [
        'plugin "docker" {\n  a.b = 1\n  é = "è"\n}\n',
        'plugin docker { "a.b" = 1, é = "è" }',
        'plugin { docker { a.b = 1 é = "è" } }',
        '"plugin" = {\n  docker =\n  {\n    a.b = 1, /* c */\n    é = "è", // d\n  }\n}',
        '\ufeffplugin "docker"\r\n{\r\n\ta.b = 1 # c\r\n\té = "è"\r\n}',
        '{"plugin": {"docker": {"a.b": 1, "é": "\\u00e8"}}}',
        '\ufeff\r\n{\r\n\t"plugin": {"docker": {"a.b": 1, "é": "è"}}\r\n}\r\n',
    ],
)
def test_every_spelling_gives_one_tree(text):
    assert settings(text) == [("plugin", [("docker", [("a.b", 1), ("é", "è")])])]


@pytest.mark.parametrize("text", ["b = 1\na {}\nb = 2", '{"b": 1, "a": {}, "b": 2}'])
def test_repeated_keys_keep_their_order(text):
    assert settings(text) == [("b", 1), ("a", []), ("b", 2)]


def test_heredoc_saved_with_crlf():
    assert settings("a = <<E\r\nb\r\nE\r\n") == [("a", "b\n")]


@pytest.mark.parametrize("text", ["a = 1\n  b = 2", '{"a": 1,\n  "b": 2}'])
def test_entry_knows_its_place(text):
    assert str(parse_config(text, "agent").entries[1].span) == "agent:2:3"


MISTAKES = {
    "a = 1\nb = yes": "2:5: expected a value",
    "a: 1": '1:2: expected "=" or "{"',
    'a "b" = 1': '1:7: expected "{"',
    "server {\n  a = 1\n": "1:8: this block is never closed",
    'a = "b\n"': "1:5: this string is not closed",
    r'a = "C:\data"': "1:8: this is not a valid escape",
    r'a = "\ud800"': "1:6: this escape names no character",
    'a = "${b"': '1:6: this "${" is never closed',
    "a = [1 2]": '1:8: expected a comma or "]"',
    "a = 089": "1:5: a number that starts with 0 is octal",
    "a = 1e999": "1:5: this number is too large",
    "a = <<E\nb": "1:5: this heredoc is never closed",
    '{"a": 1\n "b": 2}': "2:2: expected a comma",
    '{"a": 1} {}': "1:10: expected the end of the JSON text",
}


@pytest.mark.parametrize("text", MISTAKES)
def test_mistake(text):
    assert str(error_of(settings, text)).startswith(f"agent.hcl:{MISTAKES[text]}")
