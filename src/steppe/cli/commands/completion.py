"""`completion`: prints the script that hooks a shell up to `steppe.cli.completion`."""

import re
import sys
from pathlib import Path

from steppe.cli.flags import argument, command, option
from steppe.cli.invocation import UsageError
from steppe.cli.show.output import echo
from steppe.cli.values import Choice

_SCRIPTS = {
    "bash": "complete -o default -C {program} {name}",
    "zsh": """\
#compdef {name}
_{name}() {{
  local -a found
  found=(${{(f)"$(COMP_LINE="${{words[1,CURRENT-1]}} $PREFIX" {program} 2>/dev/null)"}})
  if (( $#found )); then compadd -a found; else compset -P '-*='; _files; fi
}}
if [[ $funcstack[1] == _{name} ]]; then _{name} "$@"; else compdef _{name} {name}; fi""",
    "fish": """\
function __{name}_candidates
    COMP_LINE=(commandline --current-process --cut-at-cursor | string collect) {program}
end
complete -c {name} -e
complete -c {name} -f -n 'count (__{name}_candidates) >/dev/null' -a '(__{name}_candidates)'""",
}


@command()
@argument("shell", type=Choice(list(_SCRIPTS)))
@option("name", "Complete this word instead, such as an alias.")
def script(shell: str, name: str | None) -> None:
    """Print what makes a shell complete commands, flags, job names and IDs.

    bash, in ~/.bashrc:        eval "$(steppe completion bash)"
    zsh, after compinit:       eval "$(steppe completion zsh)"
    fish, in config.fish:      steppe completion fish | source
    """
    called = Path(sys.argv[0]).name
    program = "nomad" if called == "nomad" else "steppe"
    if not re.fullmatch(r"\w[\w-]*", name := name or program):
        raise UsageError("-name takes letters, digits, dashes and underscores.")
    echo(_SCRIPTS[shell].format(program=program, name=name))
