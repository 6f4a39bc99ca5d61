"""When etcd is in trouble, writes say why they fail, and work again with no restart."""

import asyncio
import contextlib
import ssl
import subprocess
import sys

import pytest
from yarl import URL

from steppe.model.errors import Unavailable
from steppe.state.etcd.gateway import EtcdError, connected
from steppe.state.journal import OutcomeUnknown, UnusableJournal
from tests.acceptance.etcd_members import running_etcd
from tests.acceptance.etcd_servers import Peer, joining, serving, until
from tests.live import STEPPE
from tests.state.journals import contents, noise


async def reloaded(settings):
    async with joining(settings, "fresh") as cluster:
        return contents(Peer(cluster).state)


async def test_one_member_may_fail_and_two_stop_writes_until_one_is_back(tmp_path):
    with running_etcd(tmp_path, count=3) as etcd:
        leader = etcd.leader()
        first, second, third = sorted(etcd.members, key=lambda each: each is leader)
        settings = etcd.settings(endpoints=(first.url, second.url, third.url), lease_ttl="5s")
        async with serving(settings, "a") as a:
            await (await a.elected()).put("before")
            first.freeze()
            await a.put("one is frozen")
            first.kill()
            second.kill()
            with pytest.raises(Unavailable, match="no quorum"):
                await a.put("in doubt")
            await until(lambda: not a.cluster.is_leader)
            with pytest.raises(Unavailable, match=r"No cluster leader: .*no quorum"):
                await a.put("refused")
            with pytest.raises(Unavailable, match="etcd has no quorum"):
                await a.cluster.confirm()
            first.start()
            await a.put_when_possible("after")
            assert set(a.names) - {"in doubt"} == {"before", "one is frozen", "after"}
            assert await reloaded(settings) == contents(a.state)


async def test_out_of_space_is_named_and_passes(tmp_path):
    with running_etcd(tmp_path, flags=["--quota-backend-bytes", 2 * 2**20]) as etcd:
        (member,) = etcd.members
        async with serving(etcd.settings(), "a") as a:
            await (await a.elected()).put("before")
            with contextlib.suppress(OSError):
                for _ in range(1000):
                    member.call("kv/put", {"key": b"other", "value": bytes(100_000)})
            for size in (1, 100_000):
                with pytest.raises(Unavailable, match=r"out of space.*alarm disarm"):
                    await a.put("refused", noise(size))
            await a.cluster.confirm()

            revision = member.call("kv/deleterange", {"key": b"other"})["header"]["revision"]
            member.call("kv/compaction", {"revision": revision, "physical": True})
            member.call("maintenance/defragment")
            for alarm in member.call("maintenance/alarm", {"action": "GET"})["alarms"]:
                member.call("maintenance/alarm", alarm | {"action": "DEACTIVATE"})
            await a.put("after")
            assert (a.names, a.terms) == (["after", "before"], 1)
            assert await reloaded(etcd.settings()) == contents(a.state)


class Relay:
    """Passes requests to etcd, and loses the answers to transactions while `losses` lasts."""

    def __init__(self, target):
        self.target, self.losses = URL(target), 0

    async def serve(self, reader, writer):
        from_etcd, to_etcd = await asyncio.open_connection(self.target.host, self.target.port)
        is_doomed = False

        async def requests():
            nonlocal is_doomed
            while data := await reader.read(2**16):
                if b"/v3/kv/txn" in data and self.losses:
                    is_doomed, self.losses = True, self.losses - 1
                to_etcd.write(data)
            to_etcd.close()

        async def answers():
            while (data := await from_etcd.read(2**16)) and not is_doomed:
                writer.write(data)
            writer.close()

        await asyncio.gather(requests(), answers(), return_exceptions=True)


async def test_a_lost_answer_is_found_out_or_else_never_reported_as_done(tmp_path):
    with running_etcd(tmp_path) as etcd:
        relay = Relay(etcd.endpoints[0])
        async with await asyncio.start_server(relay.serve, "127.0.0.1") as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            # The relay may wait for the renewer's connection, which lasts a sixth of a lease.
            async with serving(etcd.settings(endpoints=(url,), lease_ttl="10s"), "a") as a:
                await a.elected()
                relay.losses = 2
                assert (await a.put("found out")).modify_index == 1
                assert (relay.losses, a.terms) == (0, 1)

                relay.losses = sys.maxsize
                with pytest.raises(OutcomeUnknown, match="may or may not"):
                    await a.put("unknown")
                await until(lambda: "unknown" in a.names)
                assert not a.cluster.is_leader
                relay.losses = 0
                assert (await a.put_when_possible("next")).modify_index == 3


async def test_tls_and_a_password(tmp_path):
    for words in ("ca create", "cert create -server", "cert create -cli"):
        subprocess.run([*STEPPE, "tls", *words.split()], cwd=tmp_path, check=True)
    authority, server, client = (
        str(tmp_path / name)
        for name in ("nomad-agent-ca", "global-server-nomad", "global-cli-nomad")
    )
    files = {"ca_file": f"{authority}.pem"}
    files |= {"cert_file": f"{client}.pem", "cert_key_file": f"{client}-key.pem"}
    context = ssl.create_default_context(cafile=files["ca_file"])
    context.load_cert_chain(files["cert_file"], files["cert_key_file"])
    flags = ["--cert-file", f"{server}.pem", "--key-file", f"{server}-key.pem"]

    with running_etcd(tmp_path, flags=[*flags, "--bcrypt-cost", 4], tls=context) as etcd:
        (member,) = etcd.members
        access = {"permType": "READWRITE", "key": b"/steppe/", "range_end": b"/steppe0"}
        for name in ("root", "steppe"):
            member.call("auth/user/add", {"name": name, "password": "pässword"})
            member.call("auth/role/add", {"name": name})
            member.call("auth/user/grant", {"user": name, "role": name})
        member.call("auth/role/grant", {"name": "steppe", "perm": access})
        member.call("auth/enable")

        login = {"ca_file": files["ca_file"], "username": "steppe", "password": "pässword"}
        async with serving(etcd.settings(**login), "a") as a:
            await (await a.elected()).put("first")
            member.kill()  # it forgets its tokens
            member.start()
            await a.put_when_possible("second")
        for wrong, words in (
            ({"password": "wrong"}, "authentication failed"),
            ({"username": "", "password": ""}, "check username and password"),
            ({"prefix": "/other"}, "permission denied"),
            ({"ca_file": "missing.pem"}, "cannot load the TLS files"),
        ):
            with pytest.raises(UnusableJournal, match=words):
                await reloaded(etcd.settings(**login | wrong))
        async with connected(etcd.settings()) as gateway:
            with pytest.raises(EtcdError, match="certificate is not trusted"):
                await gateway.call("kv/range", {"key": b"any"}, seconds=0.1)

    (again := tmp_path / "again").mkdir()
    flags += ["--client-cert-auth", "--trusted-ca-file", files["ca_file"]]
    with running_etcd(again, flags=flags, tls=context) as etcd:
        async with serving(etcd.settings(**files), "a") as a:
            assert (await (await a.elected()).put("first")).modify_index == 1
