"""The agent's `ui` block."""

import msgspec


class UiSettings(msgspec.Struct, frozen=True, kw_only=True):
    enabled: bool = True
    show_cli_hints: bool = True  # whether the nomad command prints links to the UI
