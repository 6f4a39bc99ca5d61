"""Bodies, references, types and JSON, and files as people really save them."""

import pytest

from steppe import hcl
from tests.hcl.support import error_of, read, value_of

JOB = """\
# Café
job "café" {
  /* two
     lines */
  tags = [
    "草原", // one
    upper("é"),
  ]
  task web { user = "zoë" }

  template {
    data = <<-EOT
      #!/bin/sh
      %{ for n in [1, 2] }echo ${n}
      %{ endfor }
    EOT
  }
}
"""
SAVED_AS = {
    "clean": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 13),
    "BOM": lambda text: "\ufeff" + text,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace("  ", "\t"),
    "no last line end": str.rstrip,
    "accents as separate marks": lambda text: text.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_saved_file_reads_the_same(way):
    inside = {
        "tags": ["草原", "É"],
        "task": [["web", {"user": "zoë"}]],
        "template": [[{"data": "#!/bin/sh\necho 1\necho 2\n\n"}]],
    }
    assert read(SAVED_AS[way](JOB)) == {"job": [["café", inside]]}


@pytest.mark.parametrize("way", ["clean", "CRLF", "BOM and CRLF"])
def test_saved_file_gives_the_same_message(way):
    error = error_of(read, SAVED_AS[way]("a = 1\nb = ]\n"))
    assert str(error).splitlines()[1:] == ["  2 | b = ]", "    |     ^"]


@pytest.mark.parametrize("text", ["", "\n\n", "# a", "/* a */\n// b\n", "\ufeff"])
def test_file_with_nothing_in_it(text):
    assert read(text) == {}


def test_nodes_know_their_text():
    (block,) = hcl.parse('\nb "c" {\n  d = 1 + 2 # e\n}\n', "f.hcl").blocks
    attribute = block.body.attributes["d"]
    assert (str(block.span), str(attribute.span)) == ("f.hcl:2:1", "f.hcl:3:3")
    assert (attribute.span.text, attribute.expression.span.text) == ("d = 1 + 2", "1 + 2")


REFERENCES = {
    '"a"': [],
    'local.a.b + local["c"]': [("local", "a"), ("local", "c")],
    "local[var.key]": [("local", None), ("var", "key")],
    "{a = b, (c) = f(d)}": [("b", None), ("c", None), ("d", None)],
    "[for k, v in v : k + v.a if w]": [("v", None), ("w", None)],
    '"%{ for n in var.a }${n}${local.b}%{ endfor }"': [("var", "a"), ("local", "b")],
    "a[*].b[c] ? -d : e": [("a", None), ("c", None), ("d", None), ("e", None)],
}


@pytest.mark.parametrize("text", REFERENCES)
def test_references(text):
    assert hcl.references(hcl.parse_expression(text, "-var")) == REFERENCES[text]


def test_expression_must_fill_its_text():
    assert "end of the expression" in error_of(hcl.parse_expression, "1 2", "-var").cause


def test_parsed_type_converts_values():
    spelling = hcl.parse_expression("map(list(number))", "type")
    wanted = hcl.parse_type(spelling)
    assert wanted == hcl.MapType(hcl.ListType(hcl.NUMBER))
    converted = hcl.convert({"a": ("1.5", None)}, wanted, spelling.span)
    assert hcl.to_plain(converted) == {"a": [1.5, None]}


def test_keep_unknown_does_not_hide_a_missing_element():
    scope = hcl.Scope({"var": {}}, keep_unknown=True)
    assert 'no element named "a"' in error_of(value_of, "var.a", scope).cause


def test_reverse_takes_a_list_as_nomads_manual_says():
    assert value_of("reverse([1, 2])") == [2, 1]


def test_json_strings_stay_text():
    body = hcl.parse_json('\ufeff{"//": "note",\r\n "a": ["${b}", 1.5, {"c": null}]}', "v.json")
    assert list(body.attributes) == ["a"]
    value = hcl.evaluate(body.attributes["a"].expression, hcl.Scope())
    assert hcl.to_plain(value) == ["${b}", 1.5, {"c": None}]


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("[1]", "v.json:1:1: the file must hold one JSON object"),
        ('{"a": 1,\n "a": 2}', 'v.json:2:2: "a" is already set'),
        ('{"a": 1,\n}', "v.json:2:1: expected a key in double quotes"),
        ('{"a": "\\q"}', "v.json:1:7: this string has a bad escape"),
        ('{"a": NaN}', "v.json:1:7: expected a JSON value"),
    ],
)
def test_json_mistake(text, start):
    assert str(error_of(hcl.parse_json, text, "v.json")).startswith(start)
