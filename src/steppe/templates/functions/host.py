"""Functions that read the task's environment, its files and the time."""

import time
from datetime import UTC, datetime

from gotpl.funcs.sprig import text_func_map

from steppe.templates.dependencies import RenderDependencies
from steppe.templates.rendering import ReadFile
from steppe.templates.values import FunctionError, Functions, to_text

_date_in_zone = text_func_map()["dateInZone"]
_RFC_3339 = "2006-01-02T15:04:05Z07:00"


def functions(deps: RenderDependencies) -> Functions:
    def env(name: str) -> str:
        return deps.env(name) or ""

    def env_or_default(name: str, default: str) -> str:
        return default if (value := deps.env(name)) is None else value

    def must_env(name: str) -> str:
        if value := deps.env(name):
            return value
        raise FunctionError(deps.redact(f"the environment variable {name} is empty or not set"))

    def file(path: str) -> str:
        answer = deps.ask(ReadFile(path), f"file({path})") if path else None
        if isinstance(answer, str):
            raise FunctionError(deps.redact(answer))
        deps.depend_on(path, answer)
        content = to_text(answer or b"")
        deps.keep_secret(content.strip())
        return content

    return {
        "env": env,
        "envOrDefault": env_or_default,
        "file": file,
        "mustEnv": must_env,
        "timestamp": _timestamp,
    }


def _timestamp(layout: str = _RFC_3339) -> str:
    if layout == "unix":
        return str(int(time.time()))
    return str(_date_in_zone(layout, datetime.now(UTC), "UTC"))
