"""The `client.template` block."""

import msgspec

from steppe.model.task import WaitConfig
from steppe.model.time import Duration, parse_duration

_MAX_PER_MIN = 4  # for a `wait` that gives only its `min`


class WaitSettings(msgspec.Struct, frozen=True, kw_only=True):
    min: str = ""
    max: str = ""

    def __post_init__(self) -> None:
        least, most = self.durations()
        if (least or 0) < 0 or (most or 0) < 0:
            raise ValueError("min and max cannot be negative")
        if least and most and least > most:
            raise ValueError("min cannot be greater than max")

    def durations(self) -> tuple[Duration | None, Duration | None]:
        least, most = (parse_duration(text) if text else None for text in (self.min, self.max))
        return least, most


_DEFAULT_WAIT = WaitSettings(min="5s", max="4m")


class TemplateSettings(msgspec.Struct, frozen=True, kw_only=True):
    function_denylist: tuple[str, ...] = ("executeTemplate", "plugin", "writeToFile")
    disable_file_sandbox: bool = False
    wait: WaitSettings = WaitSettings()
    wait_bounds: WaitSettings = WaitSettings()

    def quiet_period(self, asked: WaitConfig | None) -> tuple[Duration, Duration]:
        """How long data must be unchanged before a file is rewritten, and the longest delay."""
        if asked and (asked.min, asked.max) != (None, None):
            least, most = asked.min, asked.max
            floor, ceiling = self.wait_bounds.durations()
        else:
            least, most = (
                self.wait if self.wait.min or self.wait.max else _DEFAULT_WAIT
            ).durations()
            floor = ceiling = None
        least = max(least or 0, floor or 0)
        most = max(least, _MAX_PER_MIN * least if most is None else most)
        return least, min(most, ceiling or most)
