"""Timing whole processes, from spawn to exit."""

import math
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field


@dataclass
class Case:
    name: str
    argv: Callable[[], Sequence[str]]  # called for each run, since runtimes want a fresh name
    env: Mapping[str, str] = field(default_factory=dict)
    check: Callable[[], None] = lambda: None  # after each run, outside its time
    action: Callable[[], None] | None = None  # in place of a process


@dataclass
class Summary:
    median_ms: float
    p99_ms: float
    runs: int


def run_once(case: Case) -> float:
    """Returns milliseconds. A run that fails is an error, never a sample."""
    elapsed = timed(case.action) if case.action else time_process(case)
    case.check()
    return elapsed


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - began)


def time_process(case: Case) -> float:
    argv, env = list(case.argv()), {**os.environ, **case.env}
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]
    began = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(argv[0], argv, env, file_actions=quiet), 0)
    elapsed = time.perf_counter() - began
    if status != 0:
        raise RuntimeError(f"{case.name} failed: {' '.join(argv)}")
    return elapsed * 1000


def interleave(
    cases: Sequence[Case], rounds: int, settle: Callable[[], None]
) -> dict[str, Summary]:
    """Runs every case once in each round, so that all meet the same state of the host."""
    samples: dict[str, list[float]] = {case.name: [] for case in cases}
    for turn in range(1 + rounds):
        for index in range(len(cases)):
            case = cases[(turn + index) % len(cases)]
            settle()
            samples[case.name].append(run_once(case))
    return {name: summarise(times[1:]) for name, times in samples.items()}  # one round warms up


def summarise(times: Sequence[float]) -> Summary:
    p99 = sorted(times)[math.ceil(0.99 * len(times)) - 1]
    return Summary(round(statistics.median(times), 2), round(p99, 2), len(times))


def runs_per_second(case: Case, runs: int) -> float:
    began = time.perf_counter()
    for _ in range(runs):
        run_once(case)
    return runs / (time.perf_counter() - began)
