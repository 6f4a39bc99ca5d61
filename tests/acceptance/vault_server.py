"""A real Vault in dev mode, which trusts an agent's workload identities."""

import contextlib
import re
import subprocess
from urllib.parse import quote

from tests.acceptance.harness import Api, free_port, wait_for

ROOT = "root-token-of-this-test"
POLICY = """
path "secret/*" { capabilities = ["read", "list"] }
path "secret/data/forbidden" { capabilities = ["deny"] }
path "old/*" { capabilities = ["read", "list"] }
path "pki/issue/*" { capabilities = ["update"] }
path "transit/*" { capabilities = ["update"] }
path "nomad/creds/*" { capabilities = ["read"] }
"""
ROLES = {
    "usual": {"token_period": "1h"},
    "renewed": {"token_period": "6s"},
    "capped": {"token_ttl": "3s", "token_max_ttl": "5s"},
}


class Vault(Api):
    def __init__(self, root):
        listen = f"127.0.0.1:{free_port()}"
        free_port()  # it takes the next one too
        super().__init__(f"http://{listen}", {"X-Vault-Token": ROOT})
        self._log = root / "vault.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                ["vault", "server", "-dev", "-dev-no-store-token", f"-dev-root-token-id={ROOT}",
                 f"-dev-listen-address={listen}"],
                stdout=log, stderr=log,
            )  # fmt: skip

    def trust(self, agent):
        self._key = wait_for(
            lambda: re.search(r"Unseal Key: (\S+)", self._log.read_text()), "Vault", 90
        )[1]
        self.put("/v1/sys/auth/jwt-nomad", {"type": "jwt"})
        keys = f"{agent.api.address}/.well-known/jwks.json"
        self.put("/v1/auth/jwt-nomad/config", {"jwks_url": keys, "default_role": "usual"})
        self.put("/v1/sys/policy/tasks", {"policy": POLICY})
        claims = {"nomad_job_id": "job", "/extra_claims/where": "where"}
        role = {
            "role_type": "jwt", "bound_audiences": ["vault.io"], "user_claim": "nomad_job_id",
            "claim_mappings": claims, "token_policies": ["tasks"],
        }  # fmt: skip
        for name, lifetime in ROLES.items():
            self.put(f"/v1/auth/jwt-nomad/role/{name}", role | lifetime)

    def store(self, name, password):
        wait_for(
            lambda: self.put(f"/v1/secret/data/{quote(name)}", {"data": {"password": password}}),
            name,
        )

    def knows(self, token):
        return self.raw("PUT", "/v1/auth/token/lookup", {"token": token})[0] == 200

    @contextlib.contextmanager
    def sealed(self):
        self.put("/v1/sys/seal")
        try:
            yield
        finally:
            self.put("/v1/sys/unseal", {"key": self._key})
            wait_for(lambda: self.knows(ROOT), "unsealed Vault")
