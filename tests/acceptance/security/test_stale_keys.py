"""Whoever verifies identities can still have the keys while etcd is down."""


def test_stale_identity_keys_need_no_etcd_even_after_a_rotation(lab):
    etcd = lab.etcd()
    server = lab.agent("s1", client=False, server_config=etcd.block())
    keys = server.api.get("/.well-known/jwks.json")
    server.api.put("/v1/operator/keyring/rotate")
    etcd.members[0].kill()
    assert server.api.get("/.well-known/jwks.json?stale") == keys
