"""The agent's settings for Vault and for identities."""

import pytest

from steppe.agent.config import read_config
from steppe.agent.settings import Settings
from steppe.model.errors import Invalid
from steppe.model.time import MINUTE


def configured(tmp_path, text):
    (file := tmp_path / "agent.hcl").write_text(text)
    roles = {("server", "enabled"): True, ("client", "enabled"): True}
    return read_config(Settings.load([file], {("data_dir",): str(tmp_path)}, roles))


def test_nomads_blocks_are_read_whole(tmp_path):
    text = """
      vault {
        enabled               = true
        address               = "http://127.0.0.1:1"
        jwt_auth_backend_path = "jwt"
        default_identity {
          aud  = ["v"]
          ttl  = "10m"
          file = true
          extra_claims { unique = "${job.region}:${job.id}" }
        }
      }
      consul {
        task_auth_method = "tasks"
        task_identity { aud = ["consul.io"] }
        service_identity {
          aud = ["consul.io"]
          ttl = "1h"
        }
      }"""
    config = configured(tmp_path, text)
    defaults = config.server.identities.defaults
    assert config.unsupported == ()
    assert set(defaults) == {"vault_default", "consul_default", "consul-service"}
    assert (defaults["vault_default"].ttl, defaults["vault_default"].file) == (10 * MINUTE, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('vault { address = "vault:8200" }', "address must be"),
        ('vault { address = "https://me:hunter2@vault" }', "address must be"),
        ('vault { address = "https://vault:port" }', "address must be"),
        ('vault { name = "second" }', "one Vault cluster"),
        ('vault { secret_refresh_interval = "1ms" }', "at least 1s"),
        ('vault { default_identity { ttl = "1h" } }', "needs an audience"),
        ('vault { default_identity { aud = ["v"], ttl = "soon" } }', "invalid duration"),
        (
            'vault { default_identity { aud = ["v"], extra_claims { a = "${job.nme}" } } }',
            'extra claim "a" refers to "job.nme"',
        ),
        ('server { oidc_issuer = "example.com" }', "write a URL"),
    ],
)
def test_a_bad_setting_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(Invalid, match=message) as refusal:
        configured(tmp_path, text)
    assert "hunter2" not in str(refusal.value)
