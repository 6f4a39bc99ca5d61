"""Tracks the outside data that one render uses."""

import hashlib
from typing import Any

from steppe.templates.rendering import MAX_QUESTIONS, Outcome, Question, Request
from steppe.templates.values import FunctionError

_SHORTEST_SECRET = 4  # hiding anything shorter would garble names and protect nothing


class RenderDependencies:
    """What one render has looked up, what it still waits for, and digests of what it read."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._questions: dict[Question, None] = {}
        self._unanswered: dict[str, None] = {}
        self._absent: dict[str, str] = {}  # by name: the text to show
        self._secrets: set[str] = set()
        self._data, self._env = hashlib.sha256(), hashlib.sha256()

    def ask(self, question: Question, name: str) -> Any:
        """Record a lookup and return its answer, or None if there is none yet.

        On None, the caller carries on with an empty value, so that one pass finds many lookups.
        """
        self._questions[question] = None
        if len(self._questions) > MAX_QUESTIONS:
            del self._questions[question]
            raise FunctionError(f"a template may look up at most {MAX_QUESTIONS} things")
        if (answer := self.request.answers.get(question)) is None:
            self._unanswered[name] = None
        return answer

    def wait_for(self, name: str, cause: str = "") -> None:
        """Note that something required does not exist yet. The render then has no output."""
        self._absent[name] = self._absent.get(name) or (f"{name} ({cause})" if cause else name)

    def depend_on(self, *facts: object) -> None:
        """Add to the data digest. That is stored, so pass a secret's version and not its value."""
        self._data.update(ascii(facts).encode())

    def env(self, name: str) -> str | None:
        value = self.request.env.get(name)
        self._env.update(ascii((name, value)).encode())
        return value

    def keep_secret(self, *texts: str) -> None:
        """Register values that `redact` must hide."""
        self._secrets.update(text for text in texts if len(text) >= _SHORTEST_SECRET)

    def redact(self, text: str) -> str:
        """Hide the registered secrets, except those that appear in the template's own source."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            if secret in text and secret not in self.request.source:
                text = text.replace(secret, "[redacted]")
        return text

    def outcome(self, output: bytes | None = None, error: str = "") -> Outcome:
        questions = tuple(self._questions)
        # Drop any error: an empty placeholder may have caused it.
        if self._unanswered or self._absent:
            return Outcome(
                questions=questions,
                unanswered=tuple(map(self.redact, self._unanswered)),
                absent=tuple(map(self.redact, self._absent.values())),
            )
        data, env = self._data.hexdigest(), self._env.hexdigest()
        return Outcome(output=output, error=error, questions=questions, data=data, env=env)
