"""Lets the warm-up import pandas without pyarrow, which would add 50 MB to every sandbox.

pandas imports pyarrow if it is installed, but at first only reads its version and puts some of its
functions into tables. So pandas gets stand-ins, which import the real modules on first use.
"""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any


class StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:  # pandas is still being imported
            return lambda *args, **options: self.real(name)(*args, **options)
        return self.real(name)

    def real(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            raise ImportError(f"this pandas calls {self.__name__}.{name} as it is imported")
        return getattr(importlib.import_module(self.__name__), name)


@contextmanager
def pyarrow_deferred() -> Iterator[None]:
    """Does nothing in a template that has replaced pandas, or removed pyarrow."""
    site = Path(__file__).parent
    installed = [path.stem.split("-")[1] for path in site.glob("pyarrow-*.dist-info")]
    tables = site / "pandas/_testing/__init__.py"
    if not (installed and tables.exists() and "added by Cloche" in tables.read_text()):
        yield
        return
    package, compute = StandIn("pyarrow"), StandIn("pyarrow.compute")
    vars(package).update(__version__=installed[0], compute=compute)
    sys.modules.update({"pyarrow": package, "pyarrow.compute": compute})
    try:
        yield
    finally:
        del sys.modules["pyarrow"], sys.modules["pyarrow.compute"]
