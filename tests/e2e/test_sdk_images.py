"""Images that an SDK builds are prepared as E2B prepares them, with no network."""

from dataclasses import replace

import pytest
from e2b import (
    BuildException,
    Sandbox,
    Template,
    wait_for_port,
    wait_for_process,
    wait_for_url,
)
from images import APPLETS, bring, busybox, entry, folder, layout

WHO = "echo $(id -u) $(id -un) $(id -gn) $HOME"


def all_of(*ready):
    return " && ".join(command.get_cmd() for command in ready)


def test_steps_and_start_command_have_login_shells_and_sudo(service):
    template = (
        Template()
        .from_base_image()
        .set_envs({"PATH": "/opt/tools:$PATH"})
        .run_cmd("echo 'export FROM_PROFILE=yes' >> ~/.profile")
        .run_cmd("echo step $FROM_PROFILE ${PATH%%:*} $(sudo id -un) > /code/log")
        .run_cmd("echo kept > /home/user/roots; mkdir /usr/local/later", user="root")
        .set_user("app")
        .run_cmd(f"{WHO} > ~/who; touch /usr/local/bin/apps")
        .set_user("user")
        .set_start_cmd(
            "echo start $FROM_PROFILE ${PATH%%:*} >> /code/log; sudo python3 -m http.server 8000",
            all_of(
                wait_for_port(8000),
                wait_for_url("http://localhost:8000"),
                wait_for_process("python"),
            ),
        )
    )
    Template.build(template, "prepared")
    script = """cat /code/log /home/app/who; echo more >> roots; touch /usr/local/later/file
        curl -s localhost:8000/roots; ps -o user= -C python3"""
    with Sandbox.create("prepared", **service.patient) as sandbox:
        assert sandbox.commands.run(script).stdout.splitlines() == [
            "step yes /opt/tools root",
            "start yes /opt/tools",
            "1001 app app /home/app",
            "kept",
            "more",
            "root",
        ]
    assert service.request("DELETE", "/templates/prepared")[0] == 204


@pytest.fixture
def beside(service, container):
    """The container tier, with the server's templates."""
    return replace(container, env={"CLOCHE_HOME": str(service.home)})


@pytest.fixture
def bare(service, beside):
    """An image whose uid 1000 is taken, and that has no bash, sudo, ss, pgrep or curl."""
    files = [
        entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/home/node:/bin/sh"),
        entry("etc/group", b"root:x:0:\nwheel:x:10:root\nnode:x:1000:\n"),
        folder("home/node", uid=1000, gid=1000),
    ]
    bring(beside, layout("image", busybox(*APPLETS, "grep") + files), "--name=bare")
    yield Template().from_template("bare")
    service.request("DELETE", "/templates/equipped")
    service.request("DELETE", "/templates/bare")
    beside.command("template", "rm", "bare")


def test_image_with_nothing_installed(service, beside, bare):
    assert beside.json("--template=bare", "--", "sh", "-c", WHO)["stdout"] == (
        "1001 user user /home/user\n"
    )
    ready = all_of(
        wait_for_port(8000), wait_for_url("http://127.0.0.1:8000/log"), wait_for_process("httpd")
    )
    template = (
        bare.run_cmd(f"{WHO} > log; sudo -n A=b sh -c 'echo $A; id -un' >> log; id -Gn >> log")
        .run_cmd("sudo -u node id -un >> log")
        .run_cmd("! sudo true", user="node")
        .set_start_cmd("sleep 1; sudo httpd -f -p 8000", ready)
    )
    Template.build(template, "equipped")
    with Sandbox.create("equipped", **service.patient) as sandbox:
        assert sandbox.commands.run("wget -qO- 127.0.0.1:8000/log").stdout == (
            "1001 user user /home/user\nb\nroot\nuser wheel\nnode\n"
        )
    done = beside.json("--template=equipped", "--", "sudo", "true")
    assert (done["exit_code"], "may gain privileges" in done["stderr"]) == (1, True)

    with pytest.raises(BuildException, match="needs curl, which the image lacks"):
        Template.build(bare.set_start_cmd("true", wait_for_url("https://localhost")), "equipped")
    with pytest.raises(BuildException, match="cannot be an account's name"):
        Template.build(Template().from_template("bare").set_user("a/b"), "equipped")
