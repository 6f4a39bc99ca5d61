"""Authentication: resolving a bearer token to a caller and its permissions."""

import contextlib
import hashlib
import hmac
from collections.abc import Callable, Iterable, Iterator

from steppe.auth.caller import UNAUTHENTICATED, Caller
from steppe.auth.permissions import EVERYTHING, Permissions
from steppe.auth.policy import parse_policy
from steppe.auth.settings import AclSettings
from steppe.auth.workloads import WorkloadRef
from steppe.base.caches import sized_cache
from steppe.base.loops import report_fault
from steppe.model.acl import ANONYMOUS, Token
from steppe.model.discovery import ServiceRegistration
from steppe.model.time import to_instant
from steppe.server.security.identities import verify_identity
from steppe.state.endings import over_after
from steppe.state.store import Store
from steppe.state.transaction import Commit

_CACHE_BYTES = 64 * 2**20
# Estimates: of parsed rules by their text, and of the answers that a `Permissions` remembers.
_BYTES_PER_CHARACTER, _PERMISSIONS_BYTES = 16, 2**16


def digest(secret: str) -> bytes:
    """Hash a secret. Secrets are random and long, so they need no salt."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


class AccessResolver:
    """Resolves ACL tokens, node secrets and workload identities, and reports changes to rights."""

    def __init__(self, store: Store, settings: AclSettings, wrapping_key: bytes) -> None:
        self.settings = settings
        # All servers have the same wrapping key, and nobody else has it.
        self.server_secret = hmac.new(wrapping_key, b"server secret", "sha256").hexdigest()
        self._state, self._clock = store.state, store.clock
        self._listeners: dict[str, set[Callable[[], None]]] = {}  # by subject
        self._callers: set[str] = set()  # allocations whose identities have been presented
        if settings.mode != "open":
            store.subscribe(self._on_commit, resync=lambda: self._notify(self._listeners))

    def identify(self, bearer: str) -> Caller:
        if not bearer:
            return Caller(ANONYMOUS, self.permissions([ANONYMOUS]), frozenset([ANONYMOUS]))
        for secret in self._state.token_secrets_by_digest[digest(bearer)]:
            caller = self._holder(self._state.tokens[secret.accessor_id])
            break
        else:
            caller = self._other_bearer(bearer)
        return UNAUTHENTICATED if caller.expires and caller.expires <= self._clock() else caller

    def is_agent_secret(self, secret: str) -> bool:
        """Whether it is the servers' secret, or that of a registered node."""
        holders = self._state.credentials_by_digest[presented := digest(secret)]
        return presented == digest(self.server_secret) or any(
            each.node_id in self._state.nodes for each in holders
        )

    def permissions(self, policies: Iterable[str]) -> Permissions:
        """The combined permissions of the named policies. An unknown name grants nothing."""
        found = filter(None, map(self._state.policies.get, policies))
        return _compile(frozenset(policy.rules for policy in found))

    def workload_permissions(self, workload: WorkloadRef) -> Permissions:
        return workload.permissions(self.permissions(workload.attached(self._state.policies)))

    def for_dns(self, namespace: str, name: str) -> list[ServiceRegistration]:
        """The instances that a DNS query may see. It has no token, so it counts as anonymous."""
        may = self.permissions([ANONYMOUS]) if self.settings.enabled else EVERYTHING
        instances = self._state.instances_by_dns_name[namespace, name]
        return [each for each in instances if may.dns(each.namespace, name)]

    @contextlib.contextmanager
    def listening(
        self, listener: Callable[[], None], caller: Caller = UNAUTHENTICATED
    ) -> Iterator[None]:
        """Call `listener` whenever rights may have changed, before others can act.

        That is when a policy or a role changes, or the caller's own token or allocation does.
        """
        subject = caller.token.accessor_id if caller.token else caller.alloc_id
        self._listeners.setdefault(subject, set()).add(listener)
        try:
            yield
        finally:
            self._listeners[subject].discard(listener)
            if not self._listeners[subject]:
                del self._listeners[subject]

    def _other_bearer(self, bearer: str) -> Caller:
        """Resolve a bearer that is not an ACL token: a node's secret or a workload identity."""
        for credential in self._state.credentials_by_digest[digest(bearer)]:
            return Caller(f"node {credential.node_id}", node_id=credential.node_id)
        if not (verified := verify_identity(self._state, bearer)):
            return UNAUTHENTICATED
        workload, alloc_id, expires = verified
        if self.settings.mode != "open":
            self._callers.add(alloc_id)
        return Caller(
            f"workload {':'.join(workload)}",
            self.workload_permissions(workload),
            workload.attached(self._state.policies),
            expires,
            alloc_id=alloc_id,
        )

    def _holder(self, token: Token) -> Caller:
        roles = filter(None, (self._state.roles.get(link.id) for link in token.roles))
        names = frozenset([*token.policies, *(link.name for r in roles for link in r.policies)])
        may = EVERYTHING if token.type == "management" else self.permissions(names)
        expires = to_instant(token.expiration_time) if token.expiration_time else None
        return Caller(token.name, may, names, expires, token)

    def _on_commit(self, commit: Commit) -> None:
        ended = self._callers.intersection(over_after(self._state, commit) if self._callers else ())
        self._callers -= ended
        state, changed = self._state, commit.by_table
        if state.policies in changed or state.roles in changed:
            self._notify(self._listeners)
        elif ended or state.tokens in changed:
            self._notify(ended.union(str(each.key) for each in changed.get(state.tokens, ())))

    def _notify(self, subjects: Iterable[str]) -> None:
        for listener in [each for name in subjects for each in self._listeners.get(name, ())]:
            try:
                listener()
            except Exception as error:  # the others must still learn of a revoked token
                report_fault("ACL listener", error)


def _compiled_bytes(texts: Iterable[str]) -> int:
    return _PERMISSIONS_BYTES + _BYTES_PER_CHARACTER * sum(map(len, texts))


@sized_cache(_CACHE_BYTES, _compiled_bytes)
def _compile(texts: frozenset[str]) -> Permissions:
    return Permissions(rule for text in texts for rule in _rules(text))


_rules = sized_cache(_CACHE_BYTES, lambda text: _BYTES_PER_CHARACTER * len(text))(parse_policy)
