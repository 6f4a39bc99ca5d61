"""Tasks get secrets from a real Vault through their identity."""

import contextlib
import json
import re
import signal
from functools import partial

import pytest

from tests.acceptance.harness import Lab, contents, holds, need, pids, wait_for
from tests.acceptance.poststop import reads_after_a_failure
from tests.acceptance.vault_server import Vault

SIGNALLED = 'change_mode = "signal"\n change_signal = "SIGUSR1"'
SCRIPT = (
    "echo $VAULT_TOKEN >> local/starts; trap 'echo >> local/signals' USR1; "
    "sleep 3600 & while :; do wait; done"
)


@pytest.fixture(scope="module")
def site():
    need("vault")
    with contextlib.closing(Lab()) as lab:
        vault = Vault(lab.root)
        try:
            agent = lab.agent(
                config=f"""
                acl {{ enabled = true }}
                vault {{
                  enabled                 = true
                  address                 = "{vault.address}"
                  secret_refresh_interval = "1s"
                  default_identity {{
                    aud = ["vault.io"]
                    ttl = "1h"
                    extra_claims {{ where = "${{job.namespace}}/${{task.name}}" }}
                  }}
                }}"""
            )
            agent.use_token(agent.api.put("/v1/acl/bootstrap")["SecretID"])
            vault.trust(agent)
            yield lab, agent, vault
            told = agent.log() + json.dumps(agent.api.get("/v1/allocations"))
            assert not re.findall(r"Traceback|hvs\.|eyJ|hunter\d", told)
        finally:
            vault.process.kill()
            vault.process.wait()


@pytest.fixture
def vault(site):
    return site[2]


class Task:
    def __init__(self, agent, name, vault="", template="", on_change="", job="", env=""):
        self.agent, self.name = agent, name
        block = "" if vault is None else f"vault {{\n{vault}\n}}"
        rendering = f"""template {{
          data        = {json.dumps(template)}
          destination = "secrets/out"
          splay       = "0s"
          wait {{
            min = "10ms"
            max = "20ms"
          }}
          {on_change}
        }}"""
        agent.submit(f"""job "{name}" {{
          {job}
          group "g" {{
            restart {{ delay = "100ms" }}
            task "t" {{
              driver      = "raw_exec"
              kill_signal = "SIGTERM"
              config {{
                command = "/bin/sh"
                args    = ["-c", {json.dumps(SCRIPT)}]
              }}
              env {{ KEY = "{env}" }}
              {block}
              {rendering * bool(template)}
            }}
          }}
        }}""")

    @property
    def alloc(self):
        return wait_for(lambda: self.agent.allocs(self.name), f"allocation of {self.name}")[-1]

    def path(self, path):
        return self.agent.machine.path(
            self.agent.data_dir / "alloc" / self.alloc["ID"] / "t" / path
        )

    def read(self, path):
        return wait_for(lambda: self.path(path).read_text(), path)

    def shows(self, text):
        wait_for(lambda: self.read("secrets/out") == text, f"{text!r} in the file")

    def starts(self, count):
        wait_for(lambda: len(self.read("local/starts").splitlines()) >= count, f"start {count}")
        wait_for(lambda: pids(self.alloc), "the task's process")
        return self.read("local/starts").splitlines()

    def is_told(self, text):
        def events():
            states = self.alloc["TaskStates"] or {}
            return [each["DisplayMessage"] for each in states.get("t", {}).get("Events") or ()]

        return wait_for(lambda: [each for each in events() if text in each], f"event {text!r}")[0]

    def stop(self):
        self.agent.api.delete(f"/v1/job/{self.name}")


@pytest.fixture
def run(site):
    tasks = []
    yield lambda *args, **options: tasks.append(Task(site[1], *args, **options)) or tasks[-1]
    for task in tasks:
        task.stop()


def password(name):
    return '{{ with secret "secret/data/%s" }}{{ .Data.data.password }}{{ end }}' % name  # noqa: UP031


def test_a_task_gets_a_secret_follows_it_and_has_it_again_after_a_reboot(run, vault):
    vault.store("shop", "hunter1")
    task = run("shop", template=password("shop"))
    (token,) = task.starts(1)
    assert (task.read("secrets/out"), task.read("secrets/vault_token")) == ("hunter1", token)
    about = vault.put("/v1/auth/token/lookup", {"token": token})["data"]["meta"]
    assert about == {"job": "shop", "where": "default/t", "role": "usual"}

    vault.store("shop", "hunter2")
    assert task.starts(2) == [token, token]
    assert task.read("secrets/out") == "hunter2"

    task.agent.restart(signal.SIGKILL)
    holds(lambda: task.starts(2) == [token, token], "the task and its token", 2)

    task.agent.reboot()
    *_, fresh = task.starts(3)
    assert task.read("secrets/out") == "hunter2"
    assert fresh != token and vault.knows(fresh)

    task.stop()
    wait_for(lambda: not vault.knows(fresh), "revocation")
    files = contents(task.agent.data_dir)
    kept = [path.name for path, data in files if re.search(rb"hunter\d|hvs\.", data)]
    assert kept == ["starts"]  # the task's own doing


def test_the_template_functions(run, vault):
    for engine, kind in {"old": "kv", "pki": "pki", "transit": "transit"}.items():
        vault.put(f"/v1/sys/mounts/{engine}", {"type": kind})
    vault.put("/v1/old/db", {"password": "hunter3", "port": 5432})
    vault.put("/v1/transit/keys/k", {})
    vault.put(
        "/v1/pki/root/generate/internal", {"common_name": "root", "ttl": "2h", "key_type": "ec"}
    )
    vault.put("/v1/pki/roles/any", {"allow_any_name": True, "ttl": "1h", "key_type": "ec"})
    for name, text in (("set/b", "hunter4"), ("set/b", "hunter5"), ("set/a é", "hunter6")):
        vault.store(name, text)
    sealed = vault.put("/v1/transit/encrypt/k", {"plaintext": "aGk="})["data"]["ciphertext"]
    issue = '"pki/issue/any" "common_name=a.example"'
    rows = {
        '{{ with secret "old/db" }}{{ .Data.password }}:{{ .Data.port }}{{ end }}': "hunter3:5432",
        '{{ (secret "old/db").Data | toJSON }}': '{"password":"hunter3","port":5432}',
        '{{ with secret "old/db" }}{{ if .Data.none }}yes{{ end }}{{ end }}': "",
        '{{ (secret "secret/set/b").Data.data.password }}': "hunter5",
        '{{ (secret "secret/data/set/b?version=1").Data.data.password }}': "hunter4",
        '{{ (secret "secret/set/b").Data.metadata.version }}': "2",
        '{{ secrets "secret/set" }} {{ secrets "old/" }} {{ secrets "old/x" }}': "[a é b] [db] []",
        '{{ range secrets "secret/metadata/set/" }}{{ with secret (print "secret/set/" .) }}'
        "{{ range $k, $v := .Data.data }}{{ $k }}={{ $v }};{{ end }}{{ end }}{{ end }}":
            "password=hunter6;password=hunter5;",
        f'{{{{ (secret "transit/decrypt/k" "ciphertext={sealed}").Data.plaintext }}}}': "aGk=",
        '{{ (secret "transit/encrypt/k" "plaintext=aGk=").Data.key_version }}': "1",
        f"{{{{ eq (pkiCert {issue}).Cert (println (secret {issue}).Data.certificate) }}}}": "true",
    }  # fmt: skip
    task = run("functions", template="\n".join(rows))
    assert task.read("secrets/out").split("\n") == list(rows.values())


def test_a_lease_is_renewed_across_an_agent_restart_and_replaced_before_it_ends(site, run, vault):
    """Vault's engine for Nomad makes tokens of this very cluster."""
    agent = site[1]
    vault.put("/v1/sys/mounts/nomad", {"type": "nomad"})
    vault.put("/v1/nomad/config/access", {"address": agent.api.address, "token": agent.token})
    vault.put("/v1/nomad/role/admin", {"type": "management"})
    vault.put("/v1/nomad/config/lease", {"ttl": "1h", "max_ttl": "2h"})
    text = '{{ with secret "nomad/creds/admin" }}{{ .Data.secret_id }} {{ .LeaseID }}{{ end }}'
    lasting = run("lasting", template=text)
    lasting.starts(1)
    before = lasting.read("secrets/out")
    agent.restart()

    vault.put("/v1/nomad/config/lease", {"ttl": "4s", "max_ttl": "7s"})
    task = run("leased", template=text, on_change=SIGNALLED)
    secret, lease = task.read("secrets/out").split()
    about = partial(vault.put, "/v1/sys/leases/lookup", {"lease_id": lease})
    wait_for(lambda: about()["data"]["last_renewal"], "renewal")
    task.read("local/signals")
    assert task.read("secrets/out").split()[0] != secret
    assert (lasting.read("secrets/out"), len(lasting.starts(1))) == (before, 1)


def test_tokens_are_renewed_replaced_or_left_to_expire(run, vault):
    renewed = run("renewed", 'role = "renewed"\n disable_file = true')
    restarted = run("restarted", 'role = "capped"')
    signalled = run("signalled", f'role = "capped"\n env = false\n {SIGNALLED}')
    lapsing = run("lapsing", 'role = "renewed"\n allow_token_expiration = true')
    first = signalled.read("secrets/vault_token")  # at once, as it is soon replaced
    (kept,), (lapsed,) = renewed.starts(1), lapsing.starts(1)

    assert len(set(restarted.starts(2)[:2])) == 2
    signalled.read("local/signals")
    assert signalled.read("secrets/vault_token") != first and signalled.starts(1) == [""]
    wait_for(lambda: not vault.knows(lapsed), "expiry")
    assert lapsing.starts(1) == [lapsed]
    assert vault.knows(kept) and renewed.starts(1) == [kept]
    assert not renewed.path("secrets/vault_token").exists()

    lapsing.agent.api.put(f"/v1/client/allocation/{lapsing.alloc['ID']}/restart", {})
    assert lapsing.starts(2)[1] != lapsed


def test_a_revoked_token_is_replaced(run, vault):
    vault.store("revoked", "hunter7")
    task = run("revoked", template=password("revoked"))
    vault.put("/v1/auth/token/revoke", {"token": task.starts(1)[0]})
    assert vault.knows(task.starts(2)[1])


def test_an_outage_stops_no_task_and_its_end_is_made_good(run, vault):
    vault.store("steady", "hunter8")
    steady = run("steady", template=password("steady"), on_change=SIGNALLED)
    expiring, leaving = run("expiring", f'role = "renewed"\n {SIGNALLED}'), run("leaving")
    (token,), _, _ = leaving.starts(1), steady.starts(1), expiring.starts(1)
    processes = [pids(each.alloc) for each in (steady, expiring)]
    with vault.sealed():
        late = run("late")
        leaving.stop()
        steady.is_told("Cannot refresh a template's secret: Vault answered 503")
        for each in (late, expiring):
            each.is_told("Cannot get a Vault token: Vault answered 503")
        assert steady.read("secrets/out") == "hunter8"
    vault.store("steady", "hunter9")
    steady.shows("hunter9")
    steady.is_told("Resolved: Cannot refresh a template's secret")
    late.starts(1)
    wait_for(lambda: vault.knows(expiring.read("secrets/vault_token")), "a token that works")
    wait_for(lambda: not vault.knows(token), "revocation")
    assert [pids(each.alloc) for each in (steady, expiring)] == processes


def test_a_token_is_revoked_although_the_agent_restarts_in_the_outage(run, vault):
    task = run("ending")
    (token,) = task.starts(1)
    queue = task.agent.data_dir / "client/vault-revocations"
    with vault.sealed():
        task.stop()
        wait_for(lambda: not task.path("secrets/vault_token").exists(), "the end of its secrets")
        task.agent.restart(signal.SIGKILL)
        assert token.encode() not in queue.read_bytes()
    wait_for(lambda: not vault.knows(token) and not queue.exists(), "revocation")


def test_what_cannot_be_had_is_named(run, vault):
    vault.store("forbidden", "hunter0")
    absent = run("absent", template=password("absent"))
    told = {
        absent: "Missing: vault.read(secret/data/absent)",
        run("forbidden", template=password("forbidden")): "permission denied",
        run("roleless", 'role = "nosuch"'): 'role "nosuch" could not be found',
        run("blockless", None, password("shop")): "the task has no vault block",
        run("pairless", template='{{ secret "a" "b" }}'): 'as "KEY=VALUE"',
    }
    for task, text in told.items():
        task.is_told(text)
    vault.store("absent", "hunter0")
    absent.shows("hunter0")


def test_only_a_node_with_vault_is_given_a_task_that_needs_it(site, run):
    lab, agent, _ = site
    lab.agent("bare", server=False, join=agent)
    wait_for(lambda: len(agent.api.get("/v1/nodes")) == 2, "second node")
    task = run("everywhere", job='type = "system"')
    task.starts(1)
    (alloc,) = agent.allocs("everywhere")
    assert agent.api.get(f"/v1/node/{alloc['NodeID']}")["Attributes"]["vault.version"]
    assert alloc["NodeName"] == agent.name


def test_the_poststop_task_of_a_failed_allocation_gets_a_secret(site, vault):
    vault.store("last", "hunter7")
    reads_after_a_failure(site[1], "last", "vault {}", password("last"), "hunter7")


def test_a_secret_block_reads_from_vault(site):
    _, agent, vault = site
    vault.store("block", "hunter7")
    secret = 'secret "db" {\n provider = "vault"\n path = "secret/data/block"\n}'
    task = Task(agent, "block", template='{{ env "KEY" }}', job=secret, env="${secret.db.password}")
    task.shows("hunter7")
