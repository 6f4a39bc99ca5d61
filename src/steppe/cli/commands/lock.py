"""`var lock`: run a command while holding a variable's lock."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from http import HTTPStatus
from urllib.parse import quote

from steppe.cli.flags import COUNT, api_command, argument, option, switch
from steppe.cli.http.client import AgentUnreachable, ApiClient, ApiError, Document, is_transient
from steppe.cli.show.output import echo_err
from steppe.cli.values import duration
from steppe.model.errors import Conflict, Invalid, SteppeError
from steppe.model.time import SECOND

_RETRY_SECONDS = 1


@api_command(flags_first=True)
@argument("path")
@argument("command", multiple=True, required=True)
@option("ttl", "The lock lapses if it is not renewed for this long.", type=duration, default="15s")
@option("delay", "Nobody gets a lapsed lock for this long.", type=duration, default="15s")
@option("backoff", "The pause between tries.", type=duration, default="1s")
@option("max-retry", "Give up after this many errors in a row.", type=COUNT, default=5)
@switch("early-return", "Give up if another holds the lock.")
@switch("shell", "Run the command in a shell.", default=True)
def lock(
    client: ApiClient,
    path: str,
    command: tuple[str, ...],
    ttl: int,
    delay: int,
    backoff: int,
    max_retry: int,
    early_return: bool,
    shell: bool,
) -> int:
    """Run COMMAND once the lock is held, and end it before another could get the lock."""
    held = _Lock(client, path, {"TTL": ttl, "LockDelay": delay})
    errors = 0
    while True:
        try:
            if held.acquire():
                break
            if early_return:
                raise Conflict(f'the lock "{path}" is held by another')
            errors = 0
        except (AgentUnreachable, ApiError) as error:
            if (errors := errors + 1) > max_retry or not is_transient(error):
                raise
        time.sleep(backoff / SECOND)
    try:
        return _run(["/bin/sh", "-c", " ".join(command)] if shell else list(command), held)
    finally:
        held.release()


class _Lock:
    def __init__(self, client: ApiClient, path: str, periods: Document) -> None:
        self._client, self._route, self._fields = client, f"/var/{quote(path)}", periods
        self.ttl: float = periods["TTL"] / SECOND
        self.delay: float = periods["LockDelay"] / SECOND
        self.renewed_at = 0.0

    def acquire(self) -> bool:
        try:
            self._fields = self._call("acquire")["Lock"]
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            return False
        return True

    def keep_renewing(self) -> None:
        """Returns once the lock is lost."""
        pause = self.ttl / 3
        while True:
            time.sleep(pause)
            try:
                self._call("renew")
                pause = self.ttl / 3
            except SteppeError as error:
                if not is_transient(error):
                    self.renewed_at = -self.ttl
                    return
                pause = _RETRY_SECONDS

    @property
    def has_lapsed(self) -> bool:
        return time.monotonic() > self.renewed_at + self.ttl

    def release(self) -> None:
        if not self.has_lapsed:
            with contextlib.suppress(SteppeError):  # it will lapse
                self._call("release")

    def _call(self, operation: str) -> Document:
        asked_at, query = time.monotonic(), {f"lock-{operation}": ""}
        answer: Document = self._client.put(self._route, {"Lock": self._fields}, **query)
        self.renewed_at = asked_at
        return answer


def _run(argv: list[str], held: _Lock) -> int:
    """A thread renews the lock, so that a request that hangs cannot keep the command alive."""
    has_group = not os.isatty(0)  # only the terminal's own group may read from it
    try:
        child = subprocess.Popen(argv, process_group=0 if has_group else None)
    except OSError as error:
        raise Invalid(f'cannot run "{argv[0]}": {error.strerror}') from None

    def send(number: int, _: object = None) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, number) if has_group else child.send_signal(number)

    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, send)
    threading.Thread(target=held.keep_renewing, daemon=True).start()
    while not held.has_lapsed:
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = child.wait(_RETRY_SECONDS)
            return code if code >= 0 else 128 - code
    echo_err("The lock is lost, so the command is stopped")
    send(signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(held.delay / 2)
    send(signal.SIGKILL)
    return 1
