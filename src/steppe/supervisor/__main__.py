"""Starts the launcher. Run by path under `python -I -S`, with the agent's socket as stdin."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(__file__.rsplit(os.sep, 3)[0])  # last, so that it cannot shadow anything
    from steppe.supervisor.launcher import serve

    serve()
