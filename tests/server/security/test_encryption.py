import base64
from random import Random

import pytest
from msgspec.structs import replace

from steppe.model.cluster import SchedulerConfiguration
from steppe.model.variable import Variable
from steppe.server import bootstrap, variables
from steppe.server.security.keyring import Keyring, UnreadableSecret
from steppe.state.tables import State
from steppe.state.transaction import Transaction
from tests.live import steppe

SECRET = "correct horse battery"


@pytest.mark.parametrize("change", [{"path": "other"}, {"namespace": "other"}, {"key_id": "other"}])
def test_a_ciphertext_opens_only_where_it_was_written(change):
    tx = Transaction(state := State(), 0, Random(0))
    bootstrap.create_defaults(tx, SchedulerConfiguration())
    (keyring := Keyring(state, bytes(32))).bootstrap(tx)
    written = Variable(namespace="default", path="db", items={"a": SECRET})
    assert variables.put(tx, keyring, written).items == written.items
    with pytest.raises(UnreadableSecret, match="is damaged"):
        variables.unseal(keyring, replace(state.variables["default", "db"], **change))


def test_the_state_opens_only_with_its_key_file(start_agent):
    agent = start_agent(client=False, config='log_level = "debug"')
    agent.put("/v1/var/db", {"Items": {SECRET: SECRET}})
    agent.stop()

    def stored():
        return {each: each.read_bytes() for each in agent.root.rglob("*") if each.is_file()}

    assert not any(SECRET.encode() in content for content in stored().values())
    key_file = agent.data_dir / "server" / "steppe.key"
    assert key_file.stat().st_mode & 0o777 == 0o600
    key = key_file.read_bytes()
    for content, cause in (
        (base64.b64encode(bytes(32)), "does not open the keyring"),
        (b"", "does not hold 32 bytes"),
        (None, "No such file"),
    ):
        key_file.unlink() if content is None else key_file.write_bytes(content)
        before = stored()
        done = steppe("agent", f"-config={agent.config_file}", check=False)
        (line,) = done.stderr.splitlines()
        assert done.returncode == 1 and cause in line and str(key_file) in line
        assert stored() == before

    key_file.write_bytes(b"\xef\xbb\xbf" + key.replace(b"\n", b"\r\n"))
    assert agent.start().get("/v1/var/db")["Items"] == {SECRET: SECRET}
