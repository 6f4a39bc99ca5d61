"""The `steppe` program."""

import gc
from typing import NoReturn


def main() -> NoReturn:
    # Imports are most of a short command's time, and leave nothing to collect.
    gc.disable()
    from steppe.cli import main as command_line

    gc.freeze()
    gc.enable()
    command_line.main()


if __name__ == "__main__":
    main()
