"""What a Python kernel would load as it starts, loaded once, before the template's snapshot."""

import importlib
import sys
from types import ModuleType

from IPython.core.inputtransformer2 import TransformerManager
from matplotlib.backends import backend_registry

# IPython and ipykernel import these only as a shell is made.
LATE_MODULES = (
    "IPython.core.application",
    "IPython.core.completerlib",
    "IPython.core.logger",
    "IPython.core.magics.execution",
    "IPython.core.oinspect",
    "IPython.core.pylabtools",
    "bdb",
    "importlib.readers",
    "ipykernel.debugger",
    "matplotlib_inline.backend_inline",
    "tornado.platform.asyncio",
)


def load() -> None:
    # The debugger does without debugpy, which is large and could have no client here.
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    for name in LATE_MODULES:
        importlib.import_module(name)
    del sys.modules["debugpy"]
    backend_registry.list_all()  # reads every installed package's entry points
    TransformerManager().transform_cell("1")  # compiles the tokenizer's patterns


def hide() -> dict[str, ModuleType]:
    """The warm interpreter may become a script, and many take ipykernel to mean a notebook."""
    names = [name for name in sys.modules if name.partition(".")[0] in ("ipykernel", "comm")]
    return {name: sys.modules.pop(name) for name in names}
