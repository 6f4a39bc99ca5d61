"""Which of the secrets that a node holds a task may start with."""

from types import SimpleNamespace

from steppe.base.waiting import Changes
from steppe.client.integrations.credentials.task_credentials import HeldCredentials
from steppe.client.integrations.credentials.vault_secrets import VaultSource
from steppe.model.vault import VaultQuery
from steppe.vault.secrets import VaultSecret

QUERY = VaultQuery(operation="read", path="secret/db")


def holding(due_at):
    return HeldCredentials(secrets={QUERY: VaultSecret(body=b"{}", version="1", due_at=due_at)})


async def test_a_launch_waits_for_one_refresh_however_slow_vault_is():
    ledger = SimpleNamespace(now=lambda: 100)
    ctx = SimpleNamespace(alloc=ledger, record=SimpleNamespace(stage="starting"))
    credentials = SimpleNamespace(contents=holding(99), wanted={}, problems={}, changes=Changes())
    source = VaultSource(ctx, credentials)
    assert not await source.answers_to([QUERY])

    credentials.contents, ledger.now = holding(101), lambda: 105  # due again before it has arrived
    assert QUERY in await source.answers_to([QUERY])
