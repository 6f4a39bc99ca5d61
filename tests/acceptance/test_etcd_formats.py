"""What an earlier release stored in etcd opens whole.

Each file in `formats/` is a real etcd's keys. They hold the records of `server-1.db`, of which some
are in a snapshot and the rest in the log, and a record that was deleted after the snapshot.
"""

import gzip

import msgspec
import pytest

from steppe.state.etcd.layout import LAYOUT_VERSION
from steppe.state.etcd.transfer import download
from steppe.state.store import FORMAT_VERSION
from tests.acceptance.etcd_members import running_etcd
from tests.state.test_formats import FORMATS, opened

KEY = bytes(32)


@pytest.mark.parametrize("layout", range(1, LAYOUT_VERSION + 1))
async def test_every_record_is_read_back(layout, tmp_path):
    dump = gzip.decompress((FORMATS / f"etcd-{layout}.json.gz").read_bytes())
    with running_etcd(tmp_path) as etcd:
        for key, value in msgspec.json.decode(dump, type=dict[str, bytes]).items():
            etcd.leader().call("kv/put", {"key": key.encode(), "value": value})
        found = await download(etcd.settings(prefix="/steppe"), KEY)
    with opened("server", 1, FORMAT_VERSION, tmp_path) as (journal, _):
        assert sorted(found) == sorted(journal.load())
