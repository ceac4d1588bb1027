"""Hard links, sparse files and file capabilities, on each way into a template or a save."""

import operator
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from e2b import Sandbox, Template
from harness import FIRST_JAIL_ID, output_of
from images import APPLETS, bring, busybox, entry, fail, hard_link, layout, succeed
from service import Service

ATTRIBUTE = "security.capability"
BIND, RAW, ADMIN = 1 << 10, 1 << 13, 1 << 21
GIB = 1 << 30


def attribute(permitted, root_id=None):
    """As `setcap ...=ep` writes it."""
    if root_id is None:
        return struct.pack("<5I", 0x2000001, permitted, 0, 0, 0)
    return struct.pack("<6I", 0x3000001, permitted, 0, 0, 0, root_id)


def grep_with(name, value):
    header = {f"SCHILY.xattr.{ATTRIBUTE}": value.decode(errors="surrogateescape")}
    return entry(name, Path("/bin/busybox").read_bytes(), pax_headers=header)


def tools():
    """Busybox, and the host's setcap and getcap with their libraries."""
    programs = [shutil.which(name, path="/usr/sbin:/sbin") for name in ("setcap", "getcap")]
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", programs[0]], text=True))
    more = "chmod cp dd grep ln printf tail truncate"
    return [
        *busybox(*APPLETS, *more.split()),
        *(entry(f"bin/{Path(path).name}", Path(path).read_bytes()) for path in programs),
        *(entry(path[1:], Path(path).read_bytes()) for path in libraries),
    ]


def make_sparse(path, size):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        file.seek(size // 2)
        file.write(b"middle")
        file.truncate(size)


def stored(name):
    """The host's files of this name, in whichever image or layer."""
    found = [path for path in Path("home").rglob(name) if path.is_file()]
    assert found
    return found


def bytes_used():
    return int(subprocess.check_output(["du", "-sB1", "home"]).split()[0])


def effective(program):
    return f"{program} CapEff /proc/self/status | tail -c 17"


def middle_of(path, size):
    return f"stat -c %s {path}; dd if={path} bs=1 skip={size // 2} count=6 2>&-; echo"


def one_file(*paths):
    return " && ".join(f"test {paths[0]} -ef {path}" for path in paths[1:]) + " && echo linked"


@pytest.mark.contract
def test_an_import_a_step_and_a_save_keep_all_three(cloche, at_home, monkeypatch):
    cloche, size = at_home(cloche), GIB // 4
    make_sparse("layer/imported", size)
    holes = subprocess.check_output(["tar", "-cS", "--owner=0", "-Clayer", "imported"])
    first = [
        grep_with("bind/grep", attribute(BIND)),
        grep_with("ping/grep", attribute(RAW, root_id=100000)),
        grep_with("greedy/grep", attribute(BIND | ADMIN)),
        entry("a", b"a\n"),
        hard_link("b", "a"),
    ]
    log = bring(cloche, layout("tiny", tools(), first, holes, Env=["PATH=/bin"]))
    assert log.count("/greedy/grep asked for cap_sys_admin, which no sandbox has") == 1

    def making(top):
        return f"""mkdir {top} && cd {top} && cp /bin/busybox grep && \\
            setcap cap_net_bind_service,cap_kill=ep grep && ln grep egrep && \\
            printf middle | dd of=holes bs=1 seek={size // 2} 2>&- && truncate -s {size} holes"""

    Path("Dockerfile").write_text(f"""FROM tiny
        RUN {making("/step")} && ln /a /c && echo more >> /c && chmod 555 /bind/grep
    """)
    flags = [f"--isolation={cloche.isolation}", "--memory=512M", "--cpus=1", "--max-size=64M"]
    succeed(cloche, "template", "build", "--file=Dockerfile", *flags, "app")
    assert bytes_used() < size

    def check(sandbox, top):
        script = f"""{middle_of(f"{top}/holes", size)}; {one_file(f"{top}/grep", f"{top}/egrep")}
            getcap {top}/grep; {effective(f"{top}/egrep")}"""
        assert service.output("exec", sandbox, "sh", "-c", script).splitlines() == [
            str(size),
            "middle",
            "linked",
            f"{top}/grep cap_kill,cap_net_bind_service=ep",
            f"{BIND | 1 << 5:016x}",
        ]

    with Service(cloche, Path("home").resolve(), monkeypatch, (), operator.call, "app") as service:
        sandbox = service.output("create", "--disk=64M", "app")
        check(sandbox, "/step")
        programs = ["/bind/grep", "/ping/grep", "/greedy/grep", "/bin/grep"]
        script = "; ".join([*map(effective, programs), middle_of("/imported", size)])
        assert service.output("exec", sandbox, "sh", "-c", script).split() == [
            *(f"{mask:016x}" for mask in (BIND, RAW, BIND, 0)),
            str(size),
            "middle",
        ]
        script = f"{one_file('/a', '/c')}; cat /a"
        assert service.output("exec", sandbox, "sh", "-c", script).split() == [
            "linked",
            "a",
            "more",
        ]

        service.output("exec", "--user=root", "--cwd=/", sandbox, "sh", "-c", making("/saved"))
        service.output("pause", "--files-only", sandbox)
        service.output("resume", sandbox)
        check(sandbox, "/saved")

    # The parent is as it was, and a run's command gains nothing.
    script = f"{one_file('/a', '/b')}; cat /b; getcap /bind/grep; {effective('/bind/grep')}"
    assert output_of(cloche.json("--template=tiny", "--", "sh", "-c", script)).splitlines() == [
        "linked",
        "a",
        "/bind/grep cap_net_bind_service=ep",
        "0" * 16,
    ]
    # On the host they are for a jail's root alone.
    assert os.getxattr(stored("egrep")[0], ATTRIBUTE) == attribute(BIND | 1 << 5, FIRST_JAIL_ID)


def test_copy_from_a_context_and_from_a_stage_keeps_all_three(own):
    bring(own, layout("tiny", tools(), Env=["PATH=/bin"]))
    make_sparse("context/one/holes", 20 * GIB)
    shutil.copy("/bin/busybox", "context/one/grep")
    os.setxattr("context/one/grep", ATTRIBUTE, attribute(BIND))
    os.link("context/one/grep", "context/one/egrep")
    # Its first name is overwritten before its second one comes.
    Path("context/two").mkdir()
    Path("context/one/a").write_text("first\n")
    Path("context/two/a").write_text("second\n")
    os.link("context/one/a", "context/two/b")
    Path("context/Dockerfile").write_text("""FROM tiny AS early
        COPY --chown=5:6 one two /early/
        FROM tiny
        COPY --from=early /early /late
    """)
    flags = ["--file=context/Dockerfile", "--isolation=container", "--max-size=1G"]
    succeed(own, "template", "build", *flags, "app")
    assert bytes_used() < 64 << 20
    script = f"""cd /late; {middle_of("holes", 20 * GIB)}; {one_file("grep", "egrep")}
        getcap grep; cat a b"""
    assert output_of(own.json("--template=app", "--", "sh", "-c", script)).splitlines() == [
        str(20 * GIB),
        "middle",
        "linked",
        "grep cap_net_bind_service=ep",
        "second",
        "first",
    ]


def test_an_sdks_upload_keeps_links_and_regains_holes(serve, container):
    service = serve(container)
    make_sparse("files/holes", 16 << 20)
    os.link("files/holes", "files/twin")
    built = Template(file_context_path=".").from_template("base").copy("files", "/opt/files")
    Template.build(built, "uploaded")
    script = f"cd /opt/files; {one_file('holes', 'twin')}; stat -c %b holes"
    with Sandbox.create("uploaded", **service.patient) as sandbox:
        linked, blocks = sandbox.commands.run(script).stdout.split()
    assert service.request("DELETE", "/templates/uploaded")[0] == 204
    assert linked == "linked" and int(blocks) * 512 < 1 << 20


@pytest.mark.parametrize("form", ["--format=gnu", "--sparse-version=0.1", "--sparse-version=1.0"])
def test_a_hole_costs_little_but_not_nothing(own, form):
    make_sparse("layer/imported", 100 * GIB)
    flags = [form] if "gnu" in form else ["--format=pax", form]
    layout("image", subprocess.check_output(["tar", "-cS", *flags, "-Clayer", "imported"]))
    assert "more bytes than --max-size" in fail(
        own, "template", "import", "--max-size=99M", "image"
    )
    bring(own, "image", "--max-size=1G")
    assert bytes_used() < 64 << 20
    with stored("imported")[0].open("rb") as file:
        file.seek(50 * GIB - 1)
        assert (file.read(8), file.seek(0, os.SEEK_END)) == (b"\0middle\0", 100 * GIB)


def test_zeros_that_a_layer_spells_out_become_a_hole(own):
    bring(own, layout("image", [entry("lastlog", b"first" + bytes(8 << 20) + b"last")]))
    (path, *_) = stored("lastlog")
    assert path.read_bytes() == b"first" + bytes(8 << 20) + b"last"
    assert path.stat().st_blocks * 512 < 1 << 20


def test_a_link_to_a_lower_layers_file_gets_a_copy_and_pays_for_it(own):
    lower = [entry("a", b"x" * (2 << 20)), *(hard_link(name, "a") for name in "bcd")]
    bring(own, layout("once", lower, [hard_link(name, "a") for name in "aefg"]), "--max-size=5M")
    assert sorted(path.stat().st_nlink for path in stored("a")) == [4, 4]
    layout("often", lower, [hard_link(name * 2, name) for name in "abcd"])
    assert "more bytes" in fail(own, "template", "import", "--max-size=5M", "often")


def test_damaged_capabilities_are_refused(own):
    image = layout("image", [grep_with("grep", attribute(BIND)[:-1])])
    assert "grep: its capabilities are damaged" in fail(own, "template", "import", image)


def test_a_containers_root_opens_no_raw_socket(container):
    source = """import socket
for kind in socket.SOCK_DGRAM, socket.SOCK_RAW:
    try:
        socket.socket(socket.AF_INET, kind, socket.IPPROTO_UDP).close()
        print("opened")
    except PermissionError:
        print("denied")
"""
    assert output_of(container.python(source, "--writable")) == "opened\ndenied\n"


def test_gvisor_says_when_holes_are_too_large_to_read(gvisor, serve):
    service = serve(gvisor)
    sandbox = service.output("create", "base")
    service.output("exec", sandbox, "truncate", "--size=1T", "huge")
    assert "/home/user/huge they exceed 512 GiB" in fail(
        service.cloche, "pause", "--files-only", sandbox
    )
    # Past the first GiB, after which a search begins anew.
    service.output(
        "exec", sandbox, "sh", "-c", f"truncate --size={GIB + 5000} huge; echo end >> huge"
    )
    service.output("pause", "--files-only", sandbox)
    service.output("resume", sandbox)
    assert service.output("exec", sandbox, "tail", f"--bytes=+{GIB + 5000}", "huge") == "\0end"
