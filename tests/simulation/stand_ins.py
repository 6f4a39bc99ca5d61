"""Patches for the two ways out of a node that `HostDeps` does not cover: probes and rendering."""

import asyncio
import contextlib
from unittest import mock

from steppe.client.integrations.services import checks
from steppe.discovery.probes import ProbeResult
from steppe.templates.engine import render
from steppe.templates.renderer import Renderer

_PROBE_SECONDS, _RENDER_SECONDS = 0.002, 0.02


@contextlib.contextmanager
def stand_ins(world):
    """Simulated processes answer the probes, and templates are rendered with no worker process."""

    async def probe(check, address, port):
        (host,) = (each for each in world.nodes if each.address == address)
        has_passed = host.driver.answer_probe(port)
        await asyncio.sleep(_PROBE_SECONDS)
        return ProbeResult("success" if has_passed else "failure", "")

    async def render_in_process(renderer, request, job):
        await asyncio.sleep(_RENDER_SECONDS)
        return render(request)

    with (
        mock.patch.object(checks, "probe", probe),
        mock.patch.object(Renderer, "render", render_in_process),
    ):
        yield
