"""The template worker's limits, the format of `env = true` output, and the node's settings."""

import asyncio

import pytest

from steppe.model.errors import Invalid
from steppe.model.task import WaitConfig
from steppe.model.time import SECOND
from steppe.templates import renderer as rendering
from steppe.templates.env_file import parse_env
from steppe.templates.renderer import Renderer
from steppe.templates.rendering import Request
from steppe.templates.settings import TemplateSettings, WaitSettings

RUNAWAYS = {
    '{{ $s := "a" }}{{ range loop 99 }}{{ $s = print $s $s }}{{ end }}': "512 MiB of memory",
    "{{ range loop 99999999999 }}{{ end }}": "iteration",
    "{{ range loop 99999 }}{{ $_ := sprig_uniq (sprig_until 9999) }}{{ end }}": "processor time",
}


async def test_a_template_that_runs_away_is_stopped_and_the_next_is_rendered():
    renderer = Renderer()
    for source, cause in RUNAWAYS.items():
        assert cause in (await renderer.render(Request(source=source), "job")).error
    assert (await renderer.render(Request(source="{{ 1 }}"), "job")).output == b"1"


async def test_jobs_take_turns_at_rendering():
    renderer, order = Renderer(), []

    async def render(job):
        await renderer.render(Request(source="{{ 1 }}"), job)
        order.append(job)

    await asyncio.gather(*map(render, ["many"] * 20 + ["one"]))
    assert order.index("one") <= 1


async def test_a_job_with_slow_templates_holds_up_no_other(monkeypatch):
    renderer, slow = Renderer(), Request(source="{{ range loop 1000 }}{{ end }}")
    with monkeypatch.context() as patch:
        patch.setattr(rendering, "_SLOW_CPU_SECONDS", -1)  # a quick render may measure as 0
        await renderer.render(slow, "slow")
    endless, send = asyncio.Event(), rendering._Worker.render
    workers = asyncio.Queue()

    async def render(worker, request):
        workers.put_nowait(worker)
        if request is slow:
            await endless.wait()
        return await send(worker, request)

    monkeypatch.setattr(rendering._Worker, "render", render)
    waiting = [asyncio.create_task(renderer.render(slow, "slow")) for _ in range(6)]
    occupied = await workers.get()
    waiting[0].cancel()  # its render goes on, so the next must not join it
    assert (await renderer.render(Request(source="{{ 1 }}"), "quick")).output == b"1"
    assert workers.get_nowait() is not occupied
    assert workers.empty()
    endless.set()
    await asyncio.gather(*waiting[1:])


def test_an_environment_may_be_saved_on_windows():
    assert parse_env("\ufeffA=é\r\n\r\n\tB = 'b' \r\n".encode()) == {"A": "é", "B": "b"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("hush", "NAME=value"),
        ("hush-1=a", "bad name"),
        ("A=hush's", "unmatched '"),
        ('A="hush', 'unmatched "'),
        ('A="hush\\q"', "escape"),
        ("A=hush\0", "null character"),
    ],
)
def test_a_bad_environment_names_the_line_but_nothing_on_it(line, cause):
    with pytest.raises(Invalid, match=f"line 2 .*{cause}") as refusal:
        parse_env(f"OK=1\n{line}".encode())
    assert "hush" not in str(refusal.value)


BOUNDS = {"wait_bounds": WaitSettings(min="2s", max="9s")}
WAITS = {  # the node's settings, the job's, and the result in seconds
    "by default": ({}, None, (5, 240)),
    "the node's": ({"wait": WaitSettings(min="1s")}, None, (1, 4)),
    "none at all": ({"wait": WaitSettings(min="0s", max="0s")}, None, (0, 0)),
    "the job's": ({}, WaitConfig(min=SECOND, max=2 * SECOND), (1, 2)),
    "within bounds": (BOUNDS, WaitConfig(min=SECOND, max=60 * SECOND), (2, 9)),
}


@pytest.mark.parametrize("case", WAITS)
def test_quiet_period(case):
    settings, asked, (least, most) = WAITS[case]
    assert TemplateSettings(**settings).quiet_period(asked) == (least * SECOND, most * SECOND)


@pytest.mark.parametrize("wait", [{"min": "soon"}, {"min": "-1s"}, {"min": "2s", "max": "1s"}])
def test_a_bad_wait_is_refused(wait):
    with pytest.raises(ValueError):
        WaitSettings(**wait)
