"""A cell is root and a command is `user`, and neither gets in the other's way."""

import io
import tarfile
import zipfile

import pytest
from e2b_code_interpreter import Sandbox
from harness import PATIENCE, wait_until


class Both:
    """Runs the same shell script on either side, and allows it no complaint."""

    def __init__(self, sandbox):
        self.sandbox = sandbox

    def command(self, script, **options):
        done = self.sandbox.commands.run(f"set -e; {script}", timeout=PATIENCE, **options)
        assert done.stderr == ""
        return done.stdout

    def python(self, code):
        done = self.sandbox.run_code(code, timeout=PATIENCE)
        assert (done.error, done.logs.stderr) == (None, [])
        return "".join(done.logs.stdout)

    def cell(self, script):
        return self.python(
            f"import subprocess; subprocess.run(['bash', '-ec', {script!r}]).check_returncode()"
        )


@pytest.fixture
def both(service):
    return Both(Sandbox.create(timeout=3600, **service.patient))


def archive_of_strangers():
    with io.BytesIO() as raw:
        with tarfile.open(fileobj=raw, mode="w") as archive:
            for name, uid in ("roots", 0), ("macs", 501):
                folder, file = tarfile.TarInfo(name), tarfile.TarInfo(f"{name}/file")
                folder.type, folder.mode, folder.uid, file.uid = tarfile.DIRTYPE, 0o755, uid, uid
                archive.addfile(folder)
                archive.addfile(file)
        return raw.getvalue()


@pytest.mark.tiers("gvisor", "container")
def test_files(both):
    both.sandbox.files.write("/tmp/a.tar", archive_of_strangers())
    both.command("mkdir -p /tmp/roots; touch /tmp/roots/file", user="root")
    places = "/home/user /tmp /var/tmp /dev/shm /usr/local/share /data"
    both.cell("mkdir /data")
    for maker, taker in (both.cell, both.command), (both.command, both.cell):
        maker(f"""for place in {places}; do
            cd $place; echo a > plain; mktemp private.XXX; mkdir -m 700 folder
            tar -xf /tmp/a.tar -C folder; done""")
        taker(f"""for place in {places}; do
            cd $place; echo b >> plain; chmod +x plain; mv plain private.*; cat private.*
            echo c >> folder/macs/file; rm -r private.* folder; done""")

    # What is the system's stays root's, and so does what a command made as root.
    both.cell("touch /etc/cells; test $(id -un) = root")
    assert both.command("stat -c %U /etc/cells /tmp/roots/file") == "root\nroot\n"
    assert both.command("touch /etc/users 2>&- || echo refused") == "refused\n"

    # So does a program that a change of owner would rob of its capabilities.
    both.cell("cp /bin/grep capable; /sbin/setcap cap_kill=ep capable")
    assert both.command("/sbin/getcap capable") == "capable cap_kill=ep\n"

    # A command that is running already can write to a cell's new file.
    follow = "until [ -e log ]; do sleep 0.05; done; echo command >> log"
    both.sandbox.commands.run(follow, background=True)
    both.cell("echo cell >> log")
    wait_until(lambda: "command" in both.sandbox.files.read("log"), "the command's line")


def wheel(name, version):
    files = {
        f"{name}.py": f"def main(): print('{name} {version}')",
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        "RECORD": "",
    }
    with io.BytesIO() as raw:
        with zipfile.ZipFile(raw, "w") as archive:
            for path, text in files.items():
                folder = "" if path.endswith(".py") else f"{name}-{version}.dist-info/"
                archive.writestr(folder + path, text)
        return {"path": f"{name}-{version}-py3-none-any.whl", "data": raw.getvalue()}


def test_pip_npm_and_git(both):
    wheels = [wheel("one", 1), wheel("two", 1), wheel("two", 2), wheel("own", 1), wheel("xlrd", 9)]
    both.sandbox.files.write_files(wheels)
    install = "pip install -q --no-index"

    both.cell(f"{install} two-1*.whl; two")
    both.command(f"{install} one-1*.whl two-2*.whl xlrd-9*.whl; {install} --user own-1*.whl")
    printed = "one 1\ntwo 2\nown 1\nxlrd 9\n"
    assert (
        both.python("import one, two, own, xlrd\nfor m in one, two, own, xlrd: m.main()") == printed
    )
    assert both.cell("one; two; own; xlrd") == both.command("one; two; own; xlrd") == printed

    for version, side in enumerate((both.cell, both.command)):
        side(f"""mkdir -p tool; cd tool; printf '#!/bin/sh\\necho tool {version}' > tool
            echo '{{"name": "tool", "version": "1.0.{version}", "bin": "tool"}}' > package.json
            npm install --global --offline --silent --install-links .""")
        assert both.cell("tool") == both.command("tool") == f"tool {version}\n"

    commit = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m change"
    both.command(f"git init -q -b main repo; cd repo; {commit}")
    both.cell(f"cd repo; touch new; git add new; {commit}; git gc -q")
    assert both.command(f"cd repo; {commit}; git rev-list --count main; rm -rf ../repo") == "3\n"


def test_run_gets_none_of_it(cloche):
    """Even where a mount has given the sandbox an overlay, which could be written to."""
    script = "id -Gn; touch /usr/local/bin/x 2>&- || echo refused; touch ~/x && echo allowed"
    done = cloche.json("--mount", ".:/mnt/here", "--", "sh", "-c", script)
    assert done["stdout"] == "user\nrefused\nallowed\n"
