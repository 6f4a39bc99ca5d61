"""An error gives the file, line, column, source line and, where it can, a suggestion."""

import pytest

from steppe import hcl
from steppe.model.errors import Invalid
from tests.hcl.support import error_of, read, value_of

MISTAKES = {  # text: line, column, part of the cause
    "a = 1\nb = \n": (2, 5, "expected an expression, but found the end of the line"),
    "a = 1 b = 2": (1, 7, "a new line after each argument"),
    "a = 1\na = 2": (2, 1, '"a" is already set, on line 1'),
    'job "a" {\n  b = 1\n': (1, 9, "never closed"),
    "a = 1\n}": (2, 1, 'found "}"'),
    'job "a"\n{\n}': (1, 8, '"{" to open the block'),
    'job "a${b}" {}': (1, 5, "label cannot hold"),
    "b { x = 1, y = 2 }": (1, 10, "a single argument"),
    "b { c {} }": (1, 7, "cannot hold another block"),
    'env {\n  "A" = 1\n}': (2, 3, "cannot be quoted"),
    "meta {\n  a.b = 1\n}": (2, 3, "cannot hold a dot"),
    "a = 'b'": (1, 5, "double quotes"),
    "a = “b”": (1, 5, "“"),
    "a =\u00a01": (1, 4, "U+00A0"),
    "# a\rb = 2": (1, 4, "LF or CRLF line ends"),
    'a = "\udce9"': (1, 6, "not valid UTF-8"),
    'a = "b\nc"': (1, 5, "not closed on its line"),
    r'a = "C:\data"': (1, 8, r"\d is not a valid escape"),
    r'a = "$${b} \ud800"': (1, 12, "not a valid escape"),
    "a = 1 /* b": (1, 7, "comment that is never closed"),
    "a = <<E\nb\n": (1, 5, 'holds only "E"'),
    "a = << E\nE\n": (1, 5, "a heredoc starts with <<NAME"),
    "a = <<E\necho ${B:-c}\nE\n": (2, 9, "write $${ for a literal ${"),
    'a = "%{http_code}"': (1, 8, "write %%{ for a literal %{"),
    'a = "%{ if true }b"': (1, 6, "not closed by %{ endif }"),
    'a = "b%{ endfor }"': (1, 7, "no open directive"),
    "a = [\n  1\n  2\n]": (3, 3, 'a comma or "]"'),
    "a = {b = 1 c = 2}": (1, 12, "a comma, a new line"),
    "a = true ? 1": (1, 13, '":" of a conditional'),
    "a = [for b of c : b]": (1, 12, '"in"'),
    'é = "è" + 1': (1, 5, '"è" is not one'),
    "\ta = 1 + true": (1, 10, "a number is required, but this is a bool"),
    "a = 1 / 0": (1, 5, "division by zero"),
    "a = [1][3]": (1, 8, "index 3 is out of range: the length is 1"),
    "a = <<-E\n  b\n  ${[]}\n  E\n": (3, 5, "a string is required, but this is a tuple"),
    "a = upper(1, 2)": (1, 5, "upper(): it takes 1 argument, not 2"),
    'a = [join(",", 1)]': (1, 6, "join(): argument 2: a list is required"),
    'a = convert([{b = "x"}], list(map(number)))': (1, 13, 'element 0: element "b": a number'),
    "a = convert([], list)": (1, 17, "as in list(string)"),
    "a = {for n in [1, 1] : n => n}": (1, 24, '"1" is made twice'),
    "dynamic {\n}": (1, 1, "needs one label"),
    'dynamic "b" {\n  content {}\n}': (1, 1, '"for_each"'),
    'dynamic "b" {\n  for_each = []\n}': (1, 1, '"content"'),
    'dynamic "b" {\n  for_each = 3\n  content {}\n}': (2, 14, "a collection is required"),
    'dynamic "b" {\n  for_each = []\n  iterator = "i"\n  content {}\n}': (3, 14, "without quotes"),
    'dynamic "b" {\n  for_each = [1]\n  labels = "c"\n  content {}\n}': (1, 1, "list of labels"),
}

MISSPELLINGS = {
    "a = vra.image": "var",
    "a = var.imgae": "image",
    'a = var["imag"]': "image",
    'a = uper("b")': "upper",
    "a = tyr(1)": "try",
    "a = [for port in [1] : prot]": "port",
    "a = convert(1, strng)": "string",
    'dynamic "b" {\n  foreach = []\n}': "for_each",
}


@pytest.mark.parametrize("text", MISTAKES, ids=ascii)
def test_mistake_is_placed_and_explained(text):
    line, column, cause = MISTAKES[text]
    heading, source, caret = str(error_of(read, text)).split("\n")
    assert heading.startswith(f"test.hcl:{line}:{column}: ")
    assert cause in heading
    assert source.startswith(f"  {line} | ")
    assert caret == "    | " + " " * (column - 1) + "^"


@pytest.mark.parametrize("text", MISSPELLINGS)
def test_misspelt_name_gets_a_suggestion(text):
    error = error_of(read, text, var={"image": "redis", "port": 80})
    assert f'Did you mean "{MISSPELLINGS[text]}"?' in str(error)


def test_whole_message():
    error = error_of(read, 'task "a" {\n  image = var.imgae # ours\n}\n', var={"image": "redis"})
    assert isinstance(error, Invalid)
    assert str(error) == (
        'test.hcl:2:15: there is no element named "imgae". Did you mean "image"?\n'
        "  2 |   image = var.imgae # ours\n"
        "    |               ^"
    )


def test_no_suggestion_when_nothing_is_near():
    assert "Did you mean" not in str(error_of(read, "a = zzzz", var={}))


def test_long_line_is_cut_around_the_mistake():
    _, source, caret = str(error_of(read, f"a = [{'1, ' * 999}@{', 1' * 999}]")).split("\n")
    assert len(source) < 200
    assert source[caret.index("^")] == "@"


def test_message_cannot_carry_terminal_escapes():
    assert "\x1b" not in str(error_of(read, 'a = "\x1b[2J" + 1'))


@pytest.mark.parametrize(
    "call",
    [
        'file("{path}")',
        'filebase64("{path}")',
        'fileexists("{path}")',
        'fileset("{path.parent}", "*")',
        'abspath(".")',
        'pathexpand("~")',
    ],
)
def test_file_function_needs_a_base_directory(call, base_dir):
    call = call.format(path=base_dir / "conf/a.txt")
    assert value_of(call, hcl.Scope(base_dir=base_dir))
    for expression in (call, f"[for n in [1] : {call}]"):
        assert "file system functions are disabled" in error_of(value_of, expression).cause


def test_missing_file_is_named(base_dir):
    error = error_of(value_of, 'file("nope.txt")', hcl.Scope(base_dir=base_dir))
    assert error.cause == 'file(): cannot read "nope.txt": No such file or directory'
