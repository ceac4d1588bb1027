"""Which kernel a language's name stands for."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from jupyter_client.kernelspec import KernelSpec
from jupyter_core.paths import jupyter_path
from traitlets import TraitError

from . import variables
from .events import Refusal
from .jupyter_kernel import JupyterKernel
from .kernel import Kernel
from .pipe_kernel import PipeKernel, PythonKernel

HERE = Path(__file__).parent
# javascript/interrupts.js needs the option.
NODE = ["node", "--no-force-async-hooks-checks", "/usr/local/share/cloche/javascript/kernel.js"]
OWN: dict[str, Callable[[], Kernel]] = {
    "python": PythonKernel,
    "javascript": partial(PipeKernel, NODE),
    "typescript": partial(PipeKernel, [*NODE, "typescript"]),
    "bash": partial(PipeKernel, [sys.executable, "-I", "-S", str(HERE / "bash_kernel.py")]),
}
ALIASES = {"js": "javascript", "ts": "typescript"}
# Where `pip install --user` and `jupyter kernelspec install --user` put a command's kernels.
USERS_KERNELS = "/home/user/.local/share/jupyter/kernels"


class Language(NamedTuple):
    name: str
    identity: str  # the same for all names of one kernel
    new_kernel: Callable[[], Kernel]
    takes_variables: bool = True


def normalise(name: str | None) -> str:
    name = (name or "python").strip().lower()
    return ALIASES.get(name, name)


def read_spec(file: Path) -> Any:
    spec = KernelSpec(resource_dir=str(file.parent), **json.loads(file.read_bytes()))
    if not spec.argv:
        raise ValueError("it has no argv")
    return spec


def installed() -> dict[str, Any]:
    """Kernelspecs by name, in Jupyter's order. One that cannot be read is a Refusal."""
    specs: dict[str, Any] = {}
    for folder in *jupyter_path("kernels"), USERS_KERNELS:
        for file in sorted(Path(folder).glob("*/kernel.json")):
            try:
                spec = read_spec(file)
            except (OSError, ValueError, TypeError, TraitError) as error:
                spec = Refusal(400, f"{file} is not a valid kernelspec: {error}")
            specs.setdefault(file.parent.name.lower(), spec)
    return specs


def find(name: str) -> Language:
    """A kernel of that very name comes first, then ours, and then one for that language."""
    specs = installed()
    if name not in specs and name in OWN:
        return Language(name, name, OWN[name])
    usable = {key: spec for key, spec in specs.items() if not isinstance(spec, Refusal)}
    spec = specs.get(name) or next((s for s in usable.values() if s.language.lower() == name), None)
    if isinstance(spec, Refusal):
        raise spec
    if not spec:
        names = {*OWN, *usable, *(spec.language.lower() for spec in usable.values())} - {""}
        known = ", ".join(sorted(names))
        raise Refusal(400, f"this sandbox has no kernel for the language '{name}'; it has {known}")
    takes_variables = spec.language.lower() in variables.SYNTAXES
    return Language(name, spec.resource_dir, partial(JupyterKernel, spec), takes_variables)
