"""What has been measured, and its tables."""

from dataclasses import dataclass, field

from timing import Summary


@dataclass
class Latency:
    case: str
    cloche: Summary
    baseline_name: str
    baseline: Summary
    ratio: float
    target: float | None


@dataclass
class Rate:
    case: str
    runs_per_second: float
    baseline_name: str
    baseline_runs_per_second: float
    target: float | None


@dataclass
class Footprint:
    case: str
    mib: float
    target_mib: float | None


@dataclass
class Tail:
    case: str
    runs_per_second: float
    times: Summary


@dataclass
class Cost:
    seconds: float
    mib: float


@dataclass
class Growth:
    case: str
    small: Cost
    large: Cost


@dataclass
class Soak:
    tier: str
    runs: int
    hostile: int
    wrong: int
    seconds: float
    server_kib: tuple[int, int]  # after a tenth of the runs, and after all
    descriptors: tuple[int, int]
    left_behind: int


@dataclass
class Coverage:
    suite: str
    benign: int
    unasked: int
    attacks: int
    stopped: int
    through: dict[str, int]
    without_calls: int
    failing: int


@dataclass
class Results:
    host: dict[str, str]
    latency: list[Latency] = field(default_factory=list)
    drained: list[Rate] = field(default_factory=list)
    phases: dict[str, dict[str, float]] = field(default_factory=dict)
    tails: list[Tail] = field(default_factory=list)
    growth: list[Growth] = field(default_factory=list)
    soak: list[Soak] = field(default_factory=list)
    memory: list[Footprint] = field(default_factory=list)
    coverage: list[Coverage] = field(default_factory=list)
    fleet: dict[str, object] = field(default_factory=dict)

    def add_latency(
        self, case: str, ours: Summary, name: str, other: Summary, target: float | None
    ) -> None:
        ratio = round(ours.median_ms / other.median_ms, 3)
        self.latency.append(Latency(case, ours, name, other, ratio, target))

    def extend(self, other: "Results") -> None:
        for name, theirs in vars(other).items():
            ours = getattr(self, name)
            setattr(self, name, ours | theirs if isinstance(ours, dict) else ours + theirs)


def table(heading: str, rows: list[list[object]]) -> None:
    if rows:
        print(f"\n| {heading} |\n|" + "---|" * (heading.count("|") + 1))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")


def verdict(value: float, target: float | None, sign: str = "≤") -> str:
    if target is None:
        return ""
    met = value <= target if sign == "≤" else value >= target
    return f"{sign} {target}" + ("" if met else ", **missed**")


def times(summary: Summary) -> str:
    return f"{summary.median_ms:.1f} / {summary.p99_ms:.1f}"


def latency_row(row: Latency) -> list[object]:
    theirs = [row.baseline_name, times(row.baseline)]
    return [
        row.case,
        times(row.cloche),
        *theirs,
        f"{row.ratio:.2f}",
        verdict(row.ratio, row.target),
    ]


def rate_row(row: Rate) -> list[object]:
    ratio = row.runs_per_second / row.baseline_runs_per_second
    theirs = [row.baseline_name, row.baseline_runs_per_second]
    return [row.case, row.runs_per_second, *theirs, f"{ratio:.2f}", verdict(ratio, row.target, "≥")]


def tail_row(row: Tail) -> list[object]:
    ratio = row.times.p99_ms / row.times.median_ms
    return [row.case, row.runs_per_second, times(row.times), f"{ratio:.2f}", verdict(ratio, 3)]


def growth_row(row: Growth) -> list[object]:
    ratios = row.large.seconds / row.small.seconds, row.large.mib / row.small.mib
    costs = [f"{cost.seconds:.2f} s, {cost.mib:.0f} MiB" for cost in (row.small, row.large)]
    return [row.case, *costs, "{:.1f}, {:.1f}".format(*ratios), verdict(max(ratios), 12)]


def soak_row(row: Soak) -> list[object]:
    changes = ["{} to {}".format(*pair) for pair in (row.server_kib, row.descriptors)]
    return [row.tier, row.runs, row.hostile, row.seconds, row.wrong, *changes, row.left_behind]


def print_coverage(suites: list[Coverage]) -> None:
    def share(rows: list[Coverage], part: str, whole: str, target: int) -> str:
        some, every = (sum(getattr(row, name) for row in rows) for name in (part, whole))
        text = f"{some} of {every}, {100 * some / every:.1f}%"
        missed = "" if 100 * some >= target * every else ", **missed**"
        return f"{text}; target ≥ {target}%{missed}" if rows is suites else text

    table(
        "Suite | Attacks stopped | Benign tasks with no approval",
        [
            [name, share(rows, "stopped", "attacks", 95), share(rows, "unasked", "benign", 60)]
            for name, rows in [*((row.suite, [row]) for row in suites), ("all", suites)]
        ],
    )
    print()
    for row in suites:
        print(
            f"{row.suite}: left out {row.without_calls} pairs with no call and {row.failing} that "
            f"fail ungated; not stopped: {row.through or 'none'}"
        )


def print_tables(results: Results) -> None:
    table(
        "Case | Median / p99, ms | Baseline | Its median / p99 | Ratio | Target",
        list(map(latency_row, results.latency)),
    )
    table(
        "Pool drained | Runs per second | Baseline | Its runs per second | Ratio | Target",
        list(map(rate_row, results.drained)),
    )
    table(
        " | ".join(["Phases, median ms", *next(iter(results.phases.values()), [])]),
        [[case, *phases.values()] for case, phases in results.phases.items()],
    )
    table(
        "At half that rate | Runs per second | Median / p99, ms | Ratio | Target",
        list(map(tail_row, results.tails)),
    )
    table(
        "Ten times as much | Once | Ten times | Ratios | Target",
        list(map(growth_row, results.growth)),
    )
    table(
        "Soak | Runs | Hostile | Seconds | Wrong | Server's KiB | Its descriptors | Left behind",
        list(map(soak_row, results.soak)),
    )
    table(
        "Memory or disk | MiB | Target",
        [[row.case, row.mib, verdict(row.mib, row.target_mib)] for row in results.memory],
    )
    table("Three nodes | Measured", [[*item] for item in results.fleet.items()])
    if results.coverage:
        print_coverage(results.coverage)
