"""Runs once before the snapshot: whatever is loaded or cached here costs a task nothing."""

import io
import os

# A thread that is already running would escape the task's confinement. on_start() adds them.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import threadpoolctl

THREAD_POOLS = threadpoolctl.ThreadpoolController()


def on_start() -> None:
    THREAD_POOLS.limit(limits=len(os.sched_getaffinity(0)))


def rehearse() -> None:
    """Both libraries import much of themselves on first use, and matplotlib its fonts too."""
    rows = "".join(f"2024-01-{1 + i % 28:02},{'ab'[i % 2]},{i * 1.5}\n" for i in range(100))
    table = pd.read_csv(io.StringIO("day,group,value\n" + rows), parse_dates=["day"])
    table["noise"] = np.random.default_rng().normal(size=len(table))
    table.describe().to_string()
    table.groupby("group")["value"].quantile(np.array([0.25, 0.5, 0.75])).to_csv()

    figure, (left, right) = plt.subplots(1, 2)
    table.plot(x="day", y="value", ax=left, title="Warm-up")
    right.hist(table["noise"])
    figure.tight_layout()
    figure.savefig(io.BytesIO(), format="png")
    plt.close("all")


rehearse()
