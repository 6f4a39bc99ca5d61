"""Consul's key-value functions: `key`, `ls`, `tree` and their variants."""

from typing import Any

from steppe.model.record import Record
from steppe.templates.dependencies import RenderDependencies
from steppe.templates.functions.consul_queries import ask, parse_target
from steppe.templates.functions.containers import explode
from steppe.templates.values import Functions, Struct, to_text


class _KvPair(Record, frozen=True, kw_only=True):
    key: str
    value: bytes | None = None
    create_index: int = 0
    modify_index: int = 0
    lock_index: int = 0
    flags: int = 0
    session: str = ""

    @property
    def text(self) -> str:
        return to_text(self.value or b"")


def functions(deps: RenderDependencies) -> Functions:
    def read(written: object, *, is_needed: bool = False) -> str | None:
        path, parameters = parse_target(written, is_key=True)
        if not (path := path.removeprefix("/")):
            return None
        name = f"kv.{'block' if is_needed else 'get'}({path})"
        found = ask(deps, f"kv/{path}", parameters, list[_KvPair], name)
        text = found[0].text if found else None
        if text is None and is_needed:
            deps.wait_for(name)
        deps.depend_on(path, text)
        deps.keep_secret(text or "")
        return text

    def key(written: object) -> str:
        return read(written, is_needed=True) or ""

    def exists(written: object) -> bool:
        return read(written) is not None

    def key_or_default(written: object, default: object) -> object:
        return read(written) or default

    def listed(written: object, *, is_deep: bool, is_needed: bool = False) -> list[Struct]:
        if written == "":
            return []
        prefix, parameters = parse_target(written, is_key=True)
        prefix = prefix.removeprefix("/")
        name = f"kv.list({prefix})"
        found = ask(deps, f"kv/{prefix}", parameters | {"recurse": ""}, list[_KvPair], name)
        named = [(each.key.removeprefix(prefix).lstrip("/"), each) for each in found or ()]
        leaves = [(key, each) for key, each in named if key and not key.endswith("/")]
        pairs = [_pair(key, each) for key, each in leaves if is_deep or "/" not in key]
        if is_needed and not pairs:
            deps.wait_for(name)
        deps.depend_on(prefix, [each.fields for each in pairs])
        deps.keep_secret(*(each.fields["Value"] for each in pairs))
        return pairs

    return {
        "key": key,
        "keyExists": exists,
        "keyOrDefault": key_or_default,
        "ls": lambda prefix: listed(prefix, is_deep=False),
        "tree": lambda prefix: listed(prefix, is_deep=True),
        "safeLs": lambda prefix: listed(prefix, is_deep=False, is_needed=True),
        "safeTree": lambda prefix: listed(prefix, is_deep=True, is_needed=True),
        "byKey": _by_key,
        "explode": _explode,
    }


def _pair(key: str, of: _KvPair) -> Struct:
    return Struct(
        Path=of.key,
        Key=key,
        Value=of.text,
        CreateIndex=of.create_index,
        ModifyIndex=of.modify_index,
        LockIndex=of.lock_index,
        Flags=of.flags,
        Session=of.session,
    )


def _by_key(pairs: list[Struct]) -> dict[str, dict[str, Struct]]:
    groups: dict[str, dict[str, Struct]] = {}
    for pair in pairs:
        top, _, rest = pair.fields["Key"].partition("/")
        if rest:
            groups.setdefault(top, {})[rest] = Struct(**pair.fields | {"Key": rest})
    return groups


def _explode(pairs: list[Struct]) -> dict[str, Any]:
    return explode({pair.fields["Key"]: pair.fields["Value"] for pair in pairs})
