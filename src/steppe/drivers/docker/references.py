"""Parses an image's name into its registry, repository, and tag or digest."""

import re
from typing import NamedTuple

from steppe.model.errors import Invalid

HUB = "docker.io"

_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_LONGEST = 512
_WORD = r"[a-zA-Z0-9\[][\w.:\[\]-]*(?<!:)"
_REFERENCE = re.compile(rf"{_WORD}(?:/{_WORD})*(?:@\w+:[0-9a-f]+)?", re.ASCII)


class ImageReference(NamedTuple):
    repository: str
    version: str  # a tag or a digest

    @classmethod
    def parse(cls, image: str) -> "ImageReference":
        """Checks only that the name is safe in a URL, and leaves the rest to Docker."""
        text = image.removeprefix("https://")
        if len(text) > _LONGEST or not _REFERENCE.fullmatch(text):
            raise Invalid(f'image "{image[:_LONGEST]}" is not a name such as "redis:7"')
        name, _, digest = text.partition("@")
        repository, colon, tag = name.rpartition(":")
        if not colon or "/" in tag:
            repository, tag = name, "latest"
        return cls(repository, digest or tag)

    def __str__(self) -> str:
        return f"{self.repository}{'@' if ':' in self.version else ':'}{self.version}"

    @property
    def registry(self) -> str:
        first, slash, _ = self.repository.partition("/")
        is_host = slash and ("." in first or ":" in first or first == "localhost")
        return registry_of(first) if is_host else HUB


def registry_of(address: str) -> str:
    host = address.rpartition("://")[2].partition("/")[0].lower()
    return HUB if host in _HUB_ALIASES else host
