"""Templates of tasks that see their directories under other names."""

import pytest

from tests.acceptance.docker_host import IDLE, IMAGE, docker_host
from tests.acceptance.harness import need_root, wait_for
from tests.templates.jobs import OUT, block, colour, template

BUSYBOX = "/bin/busybox"


@pytest.fixture(params=["docker", "exec"])
def place(request, lab):
    """An agent, a driver, and what its config needs."""
    need_root()
    if request.param == "exec":
        chroot = f'chroot_env {{ "{BUSYBOX}" = "{BUSYBOX}" }}'
        yield lab.agent(drivers="exec", client_config=chroot), "exec", {}
    else:
        with docker_host(lab) as host:
            yield host, "docker", {"image": IMAGE}


def test_paths_owners_and_change_scripts_work_in_a_container(place):
    agent, driver, config = place
    show = f"cat /secrets/s /alloc/a /local/l >> {OUT}"
    hook = block("change_script", command=BUSYBOX, args=["sh", "-c", show], timeout="20s")
    promptly = block("wait", min="100ms", max="1s")
    templates = (
        template(
            colour("app"),
            hook,
            promptly,
            destination="${NOMAD_SECRETS_DIR}/s",
            change_mode="script",
        ),
        template("shared\n", destination="${NOMAD_ALLOC_DIR}/a", uid=12, gid=13, perms="604"),
        template('{{ file "/alloc/a" | toUpper }}', destination="/local/l"),
    )
    script = f"stat -c %u:%g:%a /alloc/a >> {OUT}; {show}; {IDLE}"
    config = block("config", command=BUSYBOX, args=["sh", "-c", script], **config)
    task = block('task "main"', config, *templates, driver=driver)

    def shows(*words):
        wait_for(lambda: agent.read(alloc, "alloc/out").split() == list(words), f"{words}")

    agent.api.put("/v1/var/app", {"Items": {"colour": "red"}})
    agent.submit(block('job "app"', block('group "g"', task)))
    (alloc,) = agent.running("app")
    shows("12:13:604", "red", "shared", "SHARED")
    agent.api.put("/v1/var/app", {"Items": {"colour": "blue"}})
    shows("12:13:604", "red", "shared", "SHARED", "blue", "shared", "SHARED")
