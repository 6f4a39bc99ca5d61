"""The request that the agent sends to the artifact worker, and the worker's result."""

from steppe.artifacts.settings import ArtifactSettings
from steppe.artifacts.source import ArtifactSource
from steppe.model.record import Record


class FetchRequest(Record, frozen=True, kw_only=True):
    source: ArtifactSource
    settings: ArtifactSettings
    mode: str = "any"  # or "file", "dir"
    owner: tuple[int, int] | None = None  # the user and group to give the files to


class FetchResult(Record, frozen=True, kw_only=True):
    refusal: str = ""  # the error's type, from `error_name`; empty on success
    message: str = ""


RESULT = "result"  # in the working directory: a file in mode "file", and otherwise a directory
