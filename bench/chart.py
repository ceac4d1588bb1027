"""The README's chart: each workload's medians as bars, on a scale of its own."""

from html import escape

from results import Latency

WIDTH, LABELS, BARS, LINE = 720, 230, 400, 22
SHOWN = {
    "/bin/true": ["runsc", "runc", "bubblewrap", "sandbox-runtime"],
    "CSV example": ["runsc", "bubblewrap"],
}
OURS, THEIRS, INK = "#1f6feb", "#8c959f", "#1f2328"


def medians(rows: list[Latency], workload: str) -> dict[str, float]:
    found = {}
    for row in rows:
        # Other groups time the same cases again, beside other baselines.
        if row.case.endswith(f", {workload}") and row.baseline_name in SHOWN[workload]:
            found[f"Cloche, {row.case.removesuffix(f', {workload}')}"] = row.cloche.median_ms
            found[row.baseline_name] = row.baseline.median_ms
    return found


def draw(rows: list[Latency]) -> str:
    parts, y = [], 8
    for workload in SHOWN:
        bars = medians(rows, workload)
        y += LINE
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{workload}: median, ms</text>')
        for name, ms in sorted(bars.items(), key=lambda bar: bar[1]):
            y += LINE
            length = BARS * ms / max(bars.values())
            colour = OURS if name.startswith("Cloche") else THEIRS
            parts += [
                f'<text x="{LABELS - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<path d="M{LABELS} {y - 13}h{length:.1f}v16H{LABELS}z" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6:.1f}" y="{y}">{ms:,.{int(ms < 100)}f}</text>',
            ]
        y += LINE // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 8}"',
            f' font-family="sans-serif" font-size="14" fill="{INK}">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
