import os
import tempfile
from pathlib import Path

import pytest

from steppe.artifacts.fetch import fetch
from steppe.artifacts.messages import FetchRequest
from steppe.artifacts.settings import ArtifactSettings
from steppe.artifacts.source import parse_source
from tests.artifacts.site import Website


@pytest.fixture
def website():
    with Website().running() as running:
        yield running


@pytest.fixture
def get(tmp_path):
    """Fetch as a node does, and return where the artifact has been left."""

    def run(text, options=None, headers=None, *, mode="any", insecure=False, env=None, **limits):
        source = parse_source(text, options, headers, insecure=insecure)
        order = FetchRequest(source=source, settings=ArtifactSettings(**limits), mode=mode)
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)} | (env or {})
        return fetch(order, Path(tempfile.mkdtemp(dir=tmp_path)), env)

    return run
