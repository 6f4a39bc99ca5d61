"""Changes that a later release might make, planted in this code to put upgrades to the test."""

import os
import re
import shutil
import sys
from pathlib import Path

import steppe
from steppe.model.release import FORMAT
from steppe.state import migrations

NEXT_FORMAT = FORMAT + 1
ENVOY_FLAG = "--file-flush-interval-msec"


def plant_migration(monkeypatch):
    """In this process: the next format puts "new " before each namespace's description."""

    def edit(change):
        return lambda record: record | {"Description": change(record["Description"])}

    conversion = migrations.Conversion(
        up=edit(lambda text: f"new {text}"), down=edit(lambda text: text.removeprefix("new "))
    )
    monkeypatch.setitem(migrations.MIGRATIONS, NEXT_FORMAT, {"namespaces": conversion})
    for name, module in list(sys.modules.items()):
        if name.startswith("steppe.") and getattr(module, "FORMAT", None) == FORMAT:
            monkeypatch.setattr(module, "FORMAT", NEXT_FORMAT)


class Source:
    """A copy of the package, to edit and run."""

    def __init__(self, root):
        self.root, self.package = root, root / "steppe"
        shutil.copytree(steppe.__path__[0], self.package)
        self.program = ["env", f"PYTHONPATH={root}", sys.executable, "-P", "-m", "steppe"]
        self.environment = os.environ | {"PYTHONPATH": str(root)}

    def replace(self, file, pattern, text):
        path = Path(self.package, file)
        edited, count = re.subn(pattern, text, path.read_text(), flags=re.MULTILINE)
        assert count == 1, f"{pattern!r} is found {count} times in {file}"
        path.write_text(edited)

    def append(self, file, text):
        with Path(self.package, file).open("a") as source:
            source.write(f"\n{text}\n")

    def rename_stored_fields(self):
        """One in the servers' state, and one in a node's store."""
        renamed = '\\g<0> = __import__("msgspec").field(name="Renamed")'
        self.replace("model/variable.py", r"^    ciphertext: bytes$", renamed)
        self.replace("client/node/store.py", r"^    secret: str$", renamed)
        return self

    def add_message(self):
        """The server begins each session with it."""
        declared = 'class News(Peers, frozen=True, kw_only=True, tag="News"):\n    pass\n\n\n'
        self.replace("protocol/session.py", r"^FromNode: TypeAlias", declared + r"\g<0>")
        self.replace("protocol/session.py", r"^FromServer: TypeAlias =", r"\g<0> News |")
        sent = "        await self._channel.send(News(addresses=()))\n"
        self.replace("server/fleet/session.py", r"^    async def _send\(.*\n", r"\g<0>" + sent)
        self.append("server/fleet/session.py", "from steppe.protocol.session import News")
        return self

    def add_job_field(self):
        self.replace("model/task.py", r'^    kind: str = ""$', '\\g<0>\n    planted: str = ""')
        return self

    def as_next_release(self):
        """All of those and a new argument for Envoy, each declared as CONTRIBUTING.md says."""
        self.rename_stored_fields().add_message().add_job_field()
        self.replace("model/release.py", r"^FORMAT = \d+$", f"FORMAT = {NEXT_FORMAT}")
        self.append("model/features.py", _FEATURE)
        marks = "from steppe.model.features import PLANTED, needs\nneeds(PLANTED{})({})"
        self.append("model/task.py", marks.format(', "planted"', "Task"))
        self.append("protocol/session.py", marks.format("", "News"))
        self.append("state/migrations.py", _MIGRATION)
        self.append("mesh/arguments.py", f'ENVOY_ARGUMENTS += ("{ENVOY_FLAG}", "9000")')
        return self


_FEATURE = f"""
PLANTED = Feature("planted", format={NEXT_FORMAT})
FEATURES |= {{PLANTED}}
"""
_MIGRATION = f"""
def _renaming(old, new):
    return lambda record: {{new if key == old else key: each for key, each in record.items()}}

MIGRATIONS[{NEXT_FORMAT}] = {{
    table: Conversion(up=_renaming(field, "Renamed"), down=_renaming("Renamed", field))
    for table, field in (("variables", "Ciphertext"), ("node", "Secret"))
}}
"""
