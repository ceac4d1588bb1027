"""E2B's Template.build, against the same builder."""

from dataclasses import replace
from pathlib import Path

import pytest
from e2b import BuildException, Sandbox, Template
from images import busybox, layout


def test_build_then_create(serve, container):
    service = serve(container)
    Path("app").mkdir()
    Path("app/page.txt").write_text("from the context")
    template = (
        Template(file_context_path=".")
        .from_base_image()
        .set_envs({"PATH": "/opt/tools:$PATH", "QUOTED": "it's"})
        .copy("app", "site")
        .run_cmd("(echo $QUOTED ${PATH%%:*}; echo built by $(id -un)) | tee note")
        .run_cmd("mkdir /opt/tools", user="root")
        .set_workdir("site")
        .set_start_cmd("python3 -m http.server 8000", "curl -fs localhost:8000")
    )
    logs = []
    info = Template.build(
        template, "mine", memory_mb=512, on_build_logs=lambda entry: logs.append(entry.message)
    )
    assert "built by user" in logs
    assert (Template.exists("mine"), Template.exists("nobodys")) == (True, False)

    with Sandbox.create(info.template_id) as sandbox:
        sandbox.files.write("site/later.txt", ", and later")
        script = "pwd; cat ../note; curl -s localhost:8000/{page,later}.txt"
        assert (
            sandbox.commands.run(script).stdout
            == "/home/user/site\nit's /opt/tools\nbuilt by user\nfrom the context, and later"
        )
        assert sandbox.get_info().memory_mb == 512

    stranger = service.output("key", "create", "stranger")
    assert not Template.exists("mine", api_key=stranger)
    assert service.request("DELETE", "/templates/mine", X_API_Key=stranger)[0] == 404
    assert service.request("DELETE", "/templates/base")[0] == 404
    assert service.request("PUT", "/templates/mine/files/upload?token=guess", b"x")[0] == 401
    assert service.request("DELETE", "/templates/mine")[0] == 204


def test_builds_variables_and_tmp_reach_no_sandbox(service):
    Path("login").write_text("from-tmp")
    built = (
        Template(file_context_path=".")
        .from_dockerfile("FROM e2bdev/base\nARG FROM_ARG=canary-1")
        .set_user("user")
        .set_envs({"TOKEN": "canary-2"})
        .copy("login", "/tmp/login")
        .run_cmd("echo ${#FROM_ARG} ${#TOKEN} $(cat /tmp/login) > /home/user/step")
    )
    Template.build(built, "plain")
    Template.build(built.set_start_cmd("echo ${#TOKEN} > /home/user/start", "true"), "starts")
    Template.build(Template().from_template("starts"), "child")

    script = "cat /home/user/step /home/user/start 2>&-; env | grep canary; ls -A /tmp"
    for name, started in ("plain", ""), ("starts", "8\n"), ("child", "8\n"):
        with Sandbox.create(name, **service.patient) as sandbox:
            assert sandbox.commands.run(script).stdout == f"8 8 from-tmp\n{started}"
        image = service.image_of(name)
        holding = [path.name for path in image.glob("*.json") if "canary" in path.read_text()]
        assert holding == (["warm-up-env.json"] if started else [])
    for name in "plain", "starts", "child":
        assert service.request("DELETE", f"/templates/{name}")[0] == 204


def test_refusals(serve, container):
    serve(container)
    with pytest.raises(BuildException, match="exit status 7"):
        Template.build(Template().from_base_image().run_cmd("exit 7"), "broken")
    with pytest.raises(BuildException, match="operator's templates"):
        Template.build(Template().from_base_image(), "base")
    assert not Template.exists("broken")


def test_images_come_only_from_named_registries_and_without_the_operators_logins(
    serve, container, world, registry
):
    registry.push(layout("image", busybox()), "team/alpine:1")
    cloche = world.host(replace(container, env=container.env | registry.logins))
    service = serve(cloche, "--registry=api.test:5000", inside=world.inside)

    def build(**body):
        started = service.request("POST", "/v3/templates", {"name": "pulled"})[1]
        path = f"/templates/pulled/builds/{started['buildID']}"
        status, answer = service.request("POST", f"/v2{path}", body)
        while status < 300 and answer.get("status") not in ("ready", "error"):
            status, answer = service.request("GET", f"{path}/status")
        return answer.get("message") or answer.get("reason", {}).get("message")

    assert "start it with --registry other.test:5000" in build(
        fromImage="other.test:5000/team/alpine:1"
    )
    assert "fetches no image" in build(fromImage=f"oci:{Path.cwd()}/image")
    assert "authentication required" in build(fromImage="api.test:5000/team/alpine:1")
    cloud = {"type": "aws", "awsRegion": "x"}
    assert "'aws'" in build(fromImage="api.test:5000/team/alpine:1", fromImageRegistry=cloud)
    login = {"type": "registry", "username": registry.user, "password": registry.password}
    steps = [{"type": "RUN", "args": ["id -un > who"]}]
    assert (
        build(fromImage="api.test:5000/team/alpine:1", fromImageRegistry=login, steps=steps) is None
    )
    assert (
        service.output(
            "exec", service.output("create", "pulled"), "--", "/bin/bash", "-c", "cat who"
        )
        == "user"
    )
