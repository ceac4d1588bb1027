"""Saved sandboxes, written by one release and read by another. `output` runs a cloche command."""

import operator
from contextlib import contextmanager
from dataclasses import replace

from harness import RELEASED
from service import Service

FILL = """
mkdir -p tree/empty; head -c 3000000 /dev/urandom > tree/random; ln -s random tree/link
printf 'echo hi' > tree/script; chmod 751 tree/script; touch -d @1000000000 tree/script
for folder in /tmp /var/tmp /dev/shm /etc; do echo $folder > $folder/note; done
rm /usr/bin/yes
"""
DESCRIBE = """
find tree -mindepth 1 -printf '%p %y %m %u %l\\n' | sort; stat -c %Y tree/script
sha256sum tree/random tree/script /tmp/note /var/tmp/note /dev/shm/note /etc/note
test -e /usr/bin/yes || echo removed
"""
# Its variable exists only in its memory.
PROCESS = """
mkfifo ask; secret=$(head -c 9 /dev/urandom | base64); echo $secret
(while read -r _ < ask; do echo $secret > told.new; mv told.new told; done) >/dev/null 2>&1 &
"""
ASK = "rm -f told; echo > ask; until test -e told; do sleep 0.05; done; cat told"


def first_release(cloche, **env):
    return replace(cloche, program=RELEASED / "build/cloche", env=cloche.env | env)


@contextmanager
def upgrading(cloche, home, monkeypatch, **env):
    """Yields the first release's server, and a function that puts today's in its place."""
    with Service(first_release(cloche, **env), home, monkeypatch, (), operator.call) as service:

        def to_today():
            service.stop()
            service.cloche = replace(cloche, env=cloche.env | {"CLOCHE_HOME": str(home)})
            service.start()

        yield service, to_today


def shell(output, sandbox, script):
    return output("exec", "--user=root", "--cwd=/home/user", sandbox, "bash", "-c", script)


def create(output):
    """The first release's microVM may open its channel too early as it boots, and then stops."""
    for _ in range(4):
        try:
            return output("create", "base")
        except AssertionError as error:
            if "the guest stopped: open the channel" not in str(error):
                raise
    return output("create", "base")


def write_saved(output, with_memory, leaves_one_running=True):
    """Returns how to open each thing that it saved, with what must be found there."""

    def make():
        sandbox = create(output)
        shell(output, sandbox, FILL)
        return sandbox, shell(output, sandbox, DESCRIBE), shell(output, sandbox, PROCESS)

    sandbox, files, secret = make()
    output("snapshot", "--files-only", "--name=files", sandbox)
    saved = [("create", "files", files, None)]
    if with_memory:
        output("snapshot", "--name=memory", sandbox)
        output("pause", sandbox)
        saved += [("create", "memory", files, secret), ("resume", sandbox, files, secret)]
        sandbox, files, secret = make()
    output("pause", "--files-only", sandbox)
    saved.append(("resume", sandbox, files, None))
    if leaves_one_running:
        saved.append(("resume", *make()))
    return saved


def check_saved(output, saved):
    for verb, name, files, secret in saved:
        sandbox = output(verb, name) or name
        assert len(files.splitlines()) == 12
        assert shell(output, sandbox, DESCRIBE) == files
        if secret:
            assert shell(output, sandbox, ASK) == secret
            output("snapshot", "--name=again", sandbox)  # today's programs save the old guest too
            output("rm", "--snapshots", "again")
            assert shell(output, sandbox, ASK) == secret
            output("pause", sandbox)
            output("resume", sandbox)
            assert shell(output, sandbox, ASK) == secret
            assert shell(output, sandbox, DESCRIBE) == files
        output("rm", sandbox)
