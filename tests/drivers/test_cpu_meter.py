"""CPU figures cover the time between questions."""

import pytest

from steppe.drivers.cpu_meter import CpuMeter, CpuSeconds
from tests.drivers.bench import in_event_loop


class Counter:
    """Every reading takes a millisecond."""

    def __init__(self):
        self.now = self.used = 0
        self.meter = CpuMeter(lambda: self.now)

    def read(self):
        self.now += 0.001
        return CpuSeconds(self.used, 0)

    async def percent_after(self, seconds, used):
        self.now += seconds
        self.used += used
        return (await self.meter.measure("l1", self.read)).percent


@pytest.mark.parametrize(
    ("steps", "percent"),
    [
        pytest.param([(2, 0.5), (2, 0)] * 10, 10, id="bursts are evened out"),
        pytest.param([(60, 30)], 50, id="a slow scraper misses nothing"),
        pytest.param([(2, 2)] * 10 + [(2, 0)] * 6, 0, id="old work drops out"),
        pytest.param([(3600, 1800)], 0, id="an old reading is not used"),
        pytest.param([(2, -1)], 0, id="a process has left with its count"),
    ],
)
@in_event_loop
async def test_the_window(steps, percent):
    counter = Counter()
    figures = [await counter.percent_after(*step) for step in [(0, 0), *steps]]
    assert figures[-1] == pytest.approx(percent, rel=0.01)


@in_event_loop
async def test_work_between_two_questions_counts_though_its_process_has_gone(bench):
    burst = "(i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done)"
    await bench.start(f"mkfifo go; echo up; read _ < go; {burst}; echo done; exec sleep 600")
    await bench.words(1)
    await bench.driver.measure("l1")
    (bench.directories.task / "go").write_text("\n")
    await bench.words(2)
    assert (await bench.driver.measure("l1")).cpu_stats.percent > 0
