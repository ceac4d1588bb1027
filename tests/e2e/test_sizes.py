"""The server's default sizes and its ceilings, and sandboxes of other sizes than the default."""

import pytest
from e2b import BuildException, Sandbox, Template
from harness import output_of

SIZE = "free -m | awk '/Mem:/ { print $2 }'; nproc; df -BM --output=avail . | tr -dc 0-9"


def size_from(text):
    """Memory in MiB, CPUs, and the disk to the nearest GiB."""
    memory, cpus, disk = map(int, text.split())
    return memory, cpus, round(disk / 1024)


def size_of(service, sandbox):
    return size_from(service.output("exec", sandbox, "sh", "-c", SIZE))


@pytest.mark.quick
def test_server_sets_defaults_and_ceilings(serve, cloche):
    defaults = ["--memory=512M", "--cpus=1.2", "--disk=3G"]
    service = serve(cloche, *defaults, "--max-memory=2G", "--max-cpus=1.5", "--max-disk=20G")
    sandbox = Sandbox.create("base", **service.patient)
    assert size_of(service, sandbox.sandbox_id) == (512, 2, 3)
    assert size_from(output_of(service.cloche.sh(SIZE))) == (512, 2, 3)
    shown = service.request("GET", f"/sandboxes/{sandbox.sandbox_id}")[1]
    assert (shown["memoryMB"], shown["cpuCount"], shown["diskSizeMB"]) == (512, 2, 3072)

    largest = {"templateID": "base", "memoryMB": 2048, "cpuCount": 1, "diskSizeMB": 20480}
    assert size_of(service, service.request("POST", "/sandboxes", largest)[1]["sandboxID"]) == (
        2048,
        1,
        20,
    )
    for field, option, value in (
        ("memoryMB", "memory", "3G"),
        ("cpuCount", "cpus", "2"),
        ("diskSizeMB", "disk", "21G"),
    ):
        status, answer = service.request(
            "POST", "/sandboxes", largest | {field: largest[field] + 1}
        )
        assert (status, f"--max-{option}" in answer["message"]) == (400, True), answer
        assert f"--max-{option}" in service.cloche.sh("true", f"--{option}={value}")["error"]


def test_default_above_its_ceiling_is_refused_unless_it_is_cloche_s_own(serve, container):
    done = container.command("serve", "--disk=5G", "--max-disk=2G")
    assert (done.returncode, b"--max-disk" in done.stderr) == (125, True)
    service = serve(container, "--max-disk=2G")
    assert size_of(service, service.output("create", "base")) == (1024, 1, 2)


def test_template_asks_for_free_disk(serve, cloche):
    service = serve(cloche, "--max-disk=30G")
    template = Template().from_base_image().set_start_cmd("sleep 9999", "true")
    with pytest.raises(BuildException, match="--max-disk"):
        Template.build(template, "roomy", min_free_disk_mb=31 << 10)
    Template.build(template, "roomy", memory_mb=512, cpu_count=1, min_free_disk_mb=25 << 10)
    sandbox = Sandbox.create("roomy", **service.patient)
    assert size_of(service, sandbox.sandbox_id) == (512, 1, 25)
    sandbox.kill()
    assert service.request("DELETE", "/templates/roomy")[0] == 204


def test_any_size_has_its_warm_up_its_pool_and_its_snapshots(serve, cloche):
    service = serve(cloche, "--pool=python=1")
    flags, origins = ["--memory=700M", "--disk=50G"], []
    code = f"import os, sys; assert 'pandas' in sys.modules; os.system({SIZE!r})"
    for _ in range(5):
        service.cloche.wait_for_full_pools()
        result = service.cloche.code(code, *flags)
        assert size_from(output_of(result)) == (700, 1, 50)
        origins.append(result["started_from"])
    assert origins[-1] == "pool"  # which has followed what is asked of it

    sandbox = service.output("create", *flags, "python")
    for saving in [], ["--files-only"]:
        copy = service.output("create", service.output("snapshot", *saving, sandbox))
        assert size_of(service, copy) == (700, 1, 50)
