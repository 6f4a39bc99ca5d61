"""Encodes and decodes YAML as Nomad does. It uses PyYAML's events, so constructs no objects."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import takewhile

import yaml

from steppe.hcl.errors import BadValue, quoted
from steppe.hcl.functions.dates import to_rfc3339
from steppe.hcl.limits import CALL_COST, MAX_NESTING
from steppe.hcl.numbers import parse_number, rounded
from steppe.hcl.scope import WorkBudget
from steppe.hcl.values import Fields, Value, as_string, entries

_WORDS: dict[str, Value] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "~ null "))
    for word in words.split(" ")
    for spelling in (word, word.title(), word.upper())
}
_DECIMAL = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_BASED = re.compile(r"0x[0-9a-fA-F]+|0o[0-7]+")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d(?:[Tt ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?)?")
_STANDARD_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("str", "binary")
_OTHER_TAGS = ("", "int", "float", "bool", "null", "timestamp", "seq", "map")


def encode(value: Value, budget: WorkBudget) -> str:
    events = [yaml.StreamStartEvent(), yaml.DocumentStartEvent(), *_events(value, budget)]
    events += [yaml.DocumentEndEvent(), yaml.StreamEndEvent()]
    text: str = yaml.emit(events, Dumper=yaml.CSafeDumper, allow_unicode=True)
    text = re.sub(r"(?<=\n)\.\.\.\n\Z", "", text)  # Nomad ends only a bare scalar this way
    return text if isinstance(value, str | tuple | dict) else text + "...\n"


def _events(value: Value, budget: WorkBudget) -> Iterator[yaml.Event]:
    budget.spend(CALL_COST)
    if isinstance(value, tuple):
        yield yaml.SequenceStartEvent(None, None, True)
        for item in value:
            yield from _events(item, budget)
        yield yaml.SequenceEndEvent()
    elif isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True)
        for key, item in entries(value):
            yield from _events(key, budget)
            yield from _events(item, budget)
        yield yaml.MappingEndEvent()
    elif isinstance(value, str):
        budget.spend_on_text((value.count("\n") + value.count(" ")) * 2 * MAX_NESTING)  # indents
        yield yaml.ScalarEvent(None, None, (True, True), value, style="|" if "\n" in value else '"')
    else:
        text = "null" if value is None else as_string(value)
        yield yaml.ScalarEvent(None, None, (True, True), text)


def decode(text: str, budget: WorkBudget) -> Value:
    budget.spend(len(text) // 2)  # the parser may look far ahead before its first event
    try:
        return _Decoder(yaml.parse(text, Loader=yaml.CSafeLoader), budget).document()
    except (yaml.YAMLError, UnicodeDecodeError) as error:  # a tag may spell any bytes with %
        raise BadValue(f"the text is not valid YAML: {' '.join(str(error).split())}") from None


class _Decoder:
    def __init__(self, events: Iterator[yaml.Event], budget: WorkBudget) -> None:
        self._events = events
        self._budget = budget
        self._anchors: Fields = {}

    def document(self) -> Value:
        next(self._events)
        if not isinstance(next(self._events), yaml.DocumentStartEvent):
            raise BadValue("the text holds no YAML document")
        value = self._node(next(self._events), 0)
        next(self._events)
        if not isinstance(next(self._events), yaml.StreamEndEvent):
            raise BadValue("the text holds more than one YAML document")
        return value

    def _node(self, event: yaml.Event, depth: int) -> Value:
        self._budget.spend(CALL_COST)
        if depth > MAX_NESTING:
            self._budget.exhaust(f"the YAML passes the limit of {MAX_NESTING} levels of nesting")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor is None or event.anchor not in self._anchors:
                raise BadValue(f"the anchor {quoted(str(event.anchor))} is not defined before use")
            return self._budget.spend_on(self._anchors[event.anchor])
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        tag = (event.tag or "").removeprefix(_STANDARD_TAG)
        if tag not in _TEXT_TAGS + _OTHER_TAGS:
            raise BadValue(f"the tag {quoted(tag)} is not supported")
        value: Value
        if isinstance(event, yaml.ScalarEvent):
            is_text = tag in _TEXT_TAGS or (event.style and not tag)
            value = event.value if is_text else _scalar(event.value)
        else:
            children = takewhile(lambda e: not isinstance(e, yaml.CollectionEndEvent), self._events)
            value = tuple([self._node(child, depth + 1) for child in children])
            if isinstance(event, yaml.MappingStartEvent):
                value = _mapping(value)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value


def _mapping(keys_and_values: tuple[Value, ...]) -> Fields:
    fields: Fields = {}
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        if key != "<<":
            fields[as_string(key)] = value
            continue
        for merged in value if isinstance(value, tuple) else [value]:
            if not isinstance(merged, dict):
                raise BadValue('only a mapping or a list of them can be merged with "<<"')
            fields |= merged
    return fields


def _scalar(text: str) -> Value:
    if text in _WORDS:
        return _WORDS[text]
    if _DECIMAL.fullmatch(text):
        return parse_number(text)
    if _BASED.fullmatch(text):
        return rounded(int(text, 0))
    if _TIMESTAMP.fullmatch(text):
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            return text
        return to_rfc3339(moment.replace(tzinfo=moment.tzinfo or UTC))
    return text
