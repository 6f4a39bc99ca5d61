"""Properties of generated input. pygohcl wraps HashiCorp's parser, so judges the syntax."""

import json
import re
from contextlib import suppress

import pygohcl
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from steppe import hcl
from steppe.hcl.config import parse_config
from steppe.hcl.functions.catalog import FUNCTIONS
from steppe.hcl.values import normalized
from tests.hcl.expression_cases import EXPRESSIONS
from tests.hcl.support import read, value_of

seeded = settings(
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

texts = st.text(st.sampled_from('ab é草🚀"\\\n\t$%{}~#'), max_size=8).map(normalized)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from([0.1, -2.5, 1e-9]) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)

FORMS = [
    "({})", "[{}, {}]", "[\n{},\n{}\n]", "{{ a = {}\n({}) : 1 }}", "f({}, {}...)", "-{}", "!{}",
    "{} + {}", "{} <= {}", "{} && {}", "{} ? {} : {}", "({}).a", "{}[{}]", "{}[*].a", "({}).*.a",
    "[for v in {} : {} if {}]", "{{ for k, v in {} : k => ({})... }}", '"a${{ {} }}"',
    '"%{{ if {} ~}} a %{{ else }}${{~ {} }}%{{ endif }}"', "(<<-E\n  a${{ {} }}\n  E\n)",
    "/* a */ {}",
]  # fmt: skip
expressions = st.recursive(
    st.sampled_from(["1", "2.5e3", "a", "a-b.c", "true", "null", '"$${a}\\n"', "[]", "{}"]),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner, inner),
    max_leaves=9,
)
files = st.builds(
    str.format,
    st.sampled_from(["a = {}\nb = {}\n", 'a "b" c {{\n  d = {}\n # e\n  f {{ g = {} }}\n}}\n']),
    expressions | st.sampled_from(list(EXPRESSIONS)),
    expressions,
)
SLIPS = ["", *'"\\\n ,.:=?*-~#$(){}[]a1', "${", "%{", "/*", "...", "=>", "for ", "<<E\n"]

# Steppe also takes a heredoc that ends the file and a line break inside [*]. It refuses 1.2.3
# only on evaluating it.
TOLERATED = re.compile(r"[^\n]\Z|\[\n\*|\*\n\]|[0-9][.e][0-9e]*\.")


@st.composite
def slipped_files(draw):
    """A valid file with one typo."""
    text = draw(files)
    start = draw(st.integers(0, len(text) - 1))
    return text[:start] + draw(st.sampled_from(SLIPS)) + text[start + draw(st.integers(0, 2)) :]


def parses(text):
    try:
        hcl.parse(text, "test.hcl")
    except hcl.HclError:
        return False
    return True


def oracle_parses(text):
    try:
        pygohcl.loads(text)
    except pygohcl.HCLParseError:
        return False
    except pygohcl.HCLInternalError:  # it parsed, and then could not be turned into JSON
        pass
    return True


def literal(value):
    """JSON is HCL, once its templates are escaped."""
    return json.dumps(value, ensure_ascii=False).replace("$", r"\u0024").replace("%", r"\u0025")


@seeded
@given(files)
def test_valid_files_parse(text):
    assert oracle_parses(text)
    assert parses(text)


@settings(seeded, max_examples=600)
@given(slipped_files())
def test_slips_are_judged_as_the_oracle_judges_them(text):
    if oracle_parses(text):
        assert parses(text)
    elif not TOLERATED.search(text):
        assert not parses(text)


@seeded
@given(slipped_files() | st.text())
def test_any_text_gives_values_or_an_error_with_a_position(text):
    for reader in (read, lambda text: parse_config(text, "test.hcl")):
        try:
            reader(text)
        except hcl.HclError as error:
            assert str(error).startswith(f"test.hcl:{error.span.line}:")
            assert error.span.line <= text.count("\n") + 1


@seeded
@given(values)
def test_values_come_back_unchanged(value):
    text = literal(value)
    for expression in (text, f"jsondecode(jsonencode({text}))", f"yamldecode(yamlencode({text}))"):
        assert value_of(expression) == value


@seeded
@given(st.integers(), st.integers(), st.integers())
def test_whole_number_arithmetic_is_exact(a, b, c):
    assert value_of(f"{a} - {b} * {c} - {a} + {c}") == a - b * c - a + c


@settings(seeded, max_examples=500)
@given(st.sampled_from(sorted(FUNCTIONS.keys() - {"bcrypt"})), st.lists(values, max_size=3))
def test_any_call_gives_json_or_an_error(name, arguments):
    with suppress(hcl.HclError):
        result = value_of(f"{name}({literal(arguments)}...)")
        assert json.loads(json.dumps(result, allow_nan=False)) == result
