"""Namespaces as a journal's entries. The planted migration changes their descriptions."""

import msgspec

from steppe.model.cluster import Namespace
from steppe.state.journal import JournalEntry
from tests.upgrade.fixtures import rows_of


def entry(name, description):
    record = Namespace(name=name, description=description)
    return JournalEntry("namespaces", name, msgspec.msgpack.encode(record))


def descriptions(entries):
    values = (each.value for each in entries if each.table == "namespaces")
    return [msgspec.msgpack.decode(each)["Description"] for each in values]


def stored_descriptions(database):
    stored_format, tables = rows_of(database)
    return stored_format, [each["Description"] for each in tables["namespaces"]]
