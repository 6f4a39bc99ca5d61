"""The pure parts: units, tables, tails and the escape sequence."""

import pytest

from steppe.cli.commands.alloc.files import TailOptions
from steppe.cli.commands.alloc.terminal import DisconnectRequested, unescaped
from steppe.cli.show.output import table
from steppe.cli.show.units import duration, size


def test_sizes_and_spans():
    assert [*map(size, (0, 1023, 1536, 300 << 20))] == ["0 B", "1023 B", "1.5 KiB", "300 MiB"]
    assert [*map(duration, (-3, 59, 3601, 90000))] == ["0s", "59s", "1h0m", "1d1h"]


def test_a_cell_cannot_break_its_row_or_drive_the_terminal():
    assert table("A|B", [["x\ny\x1b[2J", None]]).splitlines()[1] == "x\\ny\\x1b[2J  <none>"


LONG = b"x" * 5000 + b"\n"
TAILS = {  # content, lines, expected
    "fewer than asked": (b"a\nb\n", 5, b"a\nb\n"),
    "exactly as many": (b"a\nb\n", 2, b"a\nb\n"),
    "no last newline": (b"a\nb\nc", 2, b"b\nc"),
    "long lines": (LONG * 9, 3, LONG * 3),
    "none": (b"a\n", 0, b""),
    "empty": (b"", 3, b""),
}


@pytest.mark.parametrize("case", TAILS)
def test_tail_gives_whole_lines(case):
    content, lines, expected = TAILS[case]
    read = TailOptions(lines=lines).read(lambda origin, offset, follow: iter([content[-offset:]]))
    assert b"".join(read) == expected


@pytest.mark.parametrize(
    ("typed", "passed"), [(b"a~.", b"a~."), (b"~~.", b"~."), (b"~/x", b"~/x"), (b"~\r", b"~\r")]
)
def test_the_escape_character_is_otherwise_passed_on(typed, passed):
    assert b"".join(unescaped(map(int.to_bytes, typed), b"~")) == passed


@pytest.mark.parametrize("chunks", [[b"~."], [b"ls\r~", b"."]])
def test_the_escape_sequence_disconnects(chunks):
    with pytest.raises(DisconnectRequested):
        list(unescaped(iter(chunks), b"~"))
