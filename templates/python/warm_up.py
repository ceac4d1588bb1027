"""Whatever is loaded or cached here costs a task nothing. worker.py calls three functions."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# A thread that is already running would escape the task's confinement. on_start() adds them.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["JE_ARROW_MALLOC_CONF"] = "background_thread:false"  # in case pandas imports pyarrow

from cloche_deferred import pyarrow_deferred

with pyarrow_deferred():
    import pandas as pd

import cloche_interpreter.zygote
import matplotlib.pyplot as plt
import numpy as np
import threadpoolctl

THREAD_POOLS = threadpoolctl.ThreadpoolController()
FONTS: dict[str, bytes] = {}  # one copy of each, however many fonts fall back on it


def settle_forks(settle: Callable[[], None]) -> str:
    cloche_interpreter.zygote.before_python.append(settle)
    return "/usr/local/share/cloche/interpreter.py"


def on_start() -> None:
    THREAD_POOLS.limit(limits=len(os.sched_getaffinity(0)))


@contextmanager
def fonts_in_memory() -> Iterator[None]:
    """Matplotlib keeps the fonts that it opens meanwhile, and reads these with no system call.

    From a file, FreeType makes some 2,000 calls for one plot: half of the plot's time on gVisor.
    """
    real_open = io.open

    def open_whole(file: Any, *args: Any, **kwargs: Any) -> Any:
        opened = real_open(file, *args, **kwargs)
        if not str(file).endswith((".ttf", ".ttc")):
            return opened
        with opened:
            if opened.name not in FONTS:
                FONTS[opened.name] = opened.read()
        copy = io.BytesIO(FONTS[opened.name])
        copy.name = opened.name  # the PDF and PostScript backends open the font again by it
        return copy

    io.open = open_whole
    try:
        yield
    finally:
        io.open = real_open


@fonts_in_memory()
def rehearse() -> None:
    """Both libraries import much of themselves on first use, and matplotlib its fonts too."""
    rows = "".join(f"2024-01-{1 + i % 28:02},{'ab'[i % 2]},{i * 1.5}\n" for i in range(10_000))
    table = pd.read_csv(io.StringIO("day,group,value\n" + rows), parse_dates=["day"])
    table["noise"] = np.random.default_rng().normal(size=len(table))
    table.describe().to_string()
    table.groupby("group")["value"].quantile(np.array([0.25, 0.5, 0.75])).to_csv()

    figure, (left, right) = plt.subplots(1, 2)
    table.plot(x="day", y="value", ax=left, title="Warm-up")
    right.hist(table["noise"])
    right.set_title("Bold", fontweight="bold")
    figure.tight_layout()
    figure.savefig(io.BytesIO(), format="png")
    plt.close("all")
