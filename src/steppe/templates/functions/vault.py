"""`secret`, `secrets` and `pkiCert`."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl

import msgspec

from steppe.model.vault import VaultAnswer, VaultQuery
from steppe.templates.dependencies import RenderDependencies
from steppe.templates.values import FunctionError, Functions, Struct, unwrapped

_LONGEST_PATH = 2048


def _query(target: str, pairs: tuple[object, ...]) -> VaultQuery:
    path, _, parameters = target.strip().partition("?")
    if len(target) > _LONGEST_PATH or not path.strip("/") or ".." in path.split("/"):
        raise FunctionError(f'write a path of up to {_LONGEST_PATH} characters, with no ".." in it')
    values = {}
    for pair in (unwrapped(each) for each in pairs if each != ""):
        if not isinstance(pair, str) or "=" not in pair:
            raise FunctionError('write each value after the path as "KEY=VALUE"')
        key, _, value = pair.partition("=")
        values[key.strip()] = value.strip()
    try:
        msgspec.json.encode([target, values])
    except UnicodeEncodeError:
        raise FunctionError(
            "Vault takes only UTF-8 text: pass bytes through base64Encode"
        ) from None
    return VaultQuery(
        operation="write" if pairs else "read",
        path=path.strip("/"),
        parameters=tuple(parse_qsl(parameters)),
        values=tuple(sorted(values.items())),
    )


def _texts(value: object) -> Iterator[str]:
    match value:
        case dict():
            yield from _texts(list(value.values()))
        case list():
            for each in value:
                yield from _texts(each)
        case str() | int() | float() if not isinstance(value, bool):
            yield str(value)


def _secret(body: dict[str, Any]) -> Struct:
    auth = body.get("auth")
    return Struct(
        RequestID=body.get("request_id", ""),
        LeaseID=body.get("lease_id", ""),
        LeaseDuration=body.get("lease_duration", 0),
        Renewable=body.get("renewable", False),
        Data=body.get("data") or {},
        Warnings=body.get("warnings") or [],
        Auth=auth
        and Struct(
            ClientToken=auth["client_token"],
            Accessor=auth.get("accessor", ""),
            Policies=auth.get("policies") or [],
            Metadata=auth.get("metadata") or {},
            LeaseDuration=auth.get("lease_duration", 0),
            Renewable=auth.get("renewable", False),
        ),
    )


def functions(deps: RenderDependencies) -> Functions:
    def ask(query: VaultQuery) -> dict[str, Any] | None:
        name = f"vault.{query.operation}({query.path})"
        answer: VaultAnswer | None = deps.ask(query, name)
        if answer is None:
            return None
        if answer.is_final:
            raise FunctionError(answer.problem)
        if answer.body is None:
            deps.wait_for(f"{name} ({answer.problem})" if answer.problem else name)
            return None
        deps.depend_on(answer.version)
        body: dict[str, Any] = msgspec.json.decode(answer.body)
        if query.operation != "list":
            deps.keep_secret(*_texts([body.get("data"), body.get("auth")]))
        return body

    def secret(path: str = "", *pairs: object) -> Struct | None:
        body = ask(_query(path, pairs)) if path else None
        return None if body is None else _secret(body)

    def secrets(path: str = "") -> list[str]:
        body = ask(VaultQuery(operation="list", path=_query(path, ()).path)) if path else None
        return sorted(((body or {}).get("data") or {}).get("keys") or ())

    def certificate(path: str, *pairs: object) -> Struct | None:
        if (body := ask(_query(path, (*pairs, "")))) is None:
            return None
        data = body.get("data") or {}
        parts = {
            "Cert": data.get("certificate", ""),
            "Key": data.get("private_key", ""),
            "CA": data.get("issuing_ca", ""),
        }
        pems = {name: f"{text}\n" if text else "" for name, text in parts.items()}
        return Struct(**pems, CAChain=data.get("ca_chain") or [], Data=pems)

    return {"secret": secret, "secrets": secrets, "pkiCert": certificate}
