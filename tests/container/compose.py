"""The service in deploy/compose.yaml."""

import yaml
from harness import ROOT
from podman import IMAGE, NAME, PUBLISHED

SERVICE = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["cloche"]


def composed():
    """The Compose file's service, as options. A key that is not handled here fails."""
    rest = dict(SERVICE)
    assert (rest.pop("image"), rest.pop("command")) == (IMAGE, ["serve"])
    assert rest.pop("container_name") == NAME
    assert rest.pop("ports") == [PUBLISHED[PUBLISHED.index("--publish") + 1]]
    assert rest.pop("volumes") == ["state:/var/lib/cloche"]
    options = ["--network", "host", "--volume", "cloche:/var/lib/cloche"]
    options += ["--pids-limit", str(rest.pop("pids_limit"))]
    options += ["--stop-timeout", rest.pop("stop_grace_period").removesuffix("s")]
    for key in "cap_drop", "cap_add", "security_opt":
        options += [
            word for value in rest.pop(key) for word in ("--" + key.replace("_", "-"), value)
        ]
    assert set(rest) == {"pull_policy", "restart"}
    return options
