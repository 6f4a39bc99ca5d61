"""What is left of a record without a feature, and which releases work together."""

from typing import Literal

import pytest

from steppe.model import release
from steppe.model.features import Feature, needs, used, without
from steppe.model.record import Record
from steppe.model.release import Release, incompatibility

NEW, OTHER = Feature("new", format=2), Feature("other", format=2)
BOTH = frozenset([NEW, OTHER])


@needs(NEW)
class Novelty(Record, frozen=True, kw_only=True, tag="Novelty"):
    pass


@needs(NEW, "extra")
@needs(OTHER, "kind", "c")
class Leaf(Record, frozen=True, kw_only=True, tag="Leaf"):
    kind: Literal["a", "b", "c"] = "a"
    extra: dict[str, str] = {}


class Derived(Leaf, frozen=True, kw_only=True, tag="Derived"):
    pass


class Envelope(Record, frozen=True, kw_only=True):
    body: Leaf | Novelty


class Tree(Record, frozen=True, kw_only=True):
    listed: tuple[Leaf | Novelty, ...] = ()
    named: dict[str, Envelope] = {}
    single: Envelope | None = None


PLAIN, EXTRA = Leaf(kind="b"), Leaf(kind="b", extra={"a": "b"})
CASES = {  # the record, the features that it uses, what is left without them
    "a field at its default is not in use": (Tree(listed=(PLAIN,)), [], Tree(listed=(PLAIN,))),
    "a field gets its default": (Tree(listed=(EXTRA,)), [NEW], Tree(listed=(PLAIN,))),
    "so does a new value": (Leaf(kind="c", extra={"a": "b"}), [NEW, OTHER], Leaf()),
    "marks are inherited": (Derived(kind="c"), [OTHER], Derived()),
    "a record leaves its list": (Tree(listed=(Novelty(), PLAIN)), [NEW], Tree(listed=(PLAIN,))),
    "and takes along what cannot do without it": (
        Tree(
            named={"a": Envelope(body=Novelty()), "b": Envelope(body=EXTRA)},
            single=Envelope(body=Novelty()),
        ),
        [NEW],
        Tree(named={"b": Envelope(body=PLAIN)}),
    ),
    "a whole message is not sent": (Envelope(body=Novelty()), [NEW], None),
}


@pytest.mark.parametrize("case", CASES)
def test_without_features(case):
    record, features, left = CASES[case]
    assert (used(record, BOTH), without(record, BOTH)) == (features, left)
    assert without(record, BOTH - set(features)) is record


@pytest.mark.parametrize(
    ("version", "oldest_peer", "path"),
    [
        ("0.9.0", "0.8.0", ""),
        ("0.9.4", "0.8.0", ""),
        ("0.10.1", "0.9.0", ""),
        ("0.11.0", "0.10.0", ""),
        ("0.8.2", "0.7.0", "to 0.9.0, then 0.10.0"),
        ("0.7.0", "0.6.0", "to 0.8.0, then 0.9.0, then 0.10.0"),
        ("0.12.0", "0.11.0", "to 0.11.0, then 0.12.0"),
    ],
)
def test_only_neighbouring_releases_work_together(monkeypatch, version, oldest_peer, path):
    monkeypatch.setattr(release, "EARLIER_RELEASES", ("0.7.0", "0.8.0", "0.9.0"))
    monkeypatch.setattr(release, "THIS_RELEASE", Release(version="0.10.0", oldest_peer="0.9.0"))
    reason = incompatibility(Release(version=version, oldest_peer=oldest_peer))
    assert reason.partition("one release at a time, ")[2] == path and bool(reason) == bool(path)
