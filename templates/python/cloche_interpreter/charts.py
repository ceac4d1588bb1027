"""The data behind a matplotlib figure, in the form of E2B's charts."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.category import StrCategoryConverter
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import Shadow, Wedge

MAX_POINTS = 100_000  # of one series; past that, the picture has to do
Chart = dict[str, Any]


def label_of(artist: Any, index: int, kind: str) -> str:
    """Matplotlib's own labels begin with an underscore."""
    label = artist.get_label() or "_"
    return f"{kind} {index}" if label.startswith("_") else str(label)


def scale_of(axis: Any) -> str:
    converter = axis.get_converter()
    if "Date" in type(converter).__name__:
        return "datetime"
    return "categorical" if isinstance(converter, StrCategoryConverter) else str(axis.get_scale())


def tick_labels(axis: Any) -> list[str]:
    return [label.get_text() for label in axis.get_ticklabels()]


def values_on(axis: Any, numbers: Any) -> list[Any]:
    if scale_of(axis) == "datetime":
        return [dates.num2date(number).replace(tzinfo=None).isoformat() for number in numbers]
    return [float(number) for number in numbers]


def name_at(axis: Any, place: float) -> str:
    """The label of the nearest tick."""
    names = tick_labels(axis)
    return names[int(np.abs(axis.get_ticklocs() - place).argmin())] if names else str(place)


def labelled(axes: Any, kind: str, elements: list[Chart], turned: bool = False) -> Chart:
    chart: Chart = {"type": kind, "elements": elements}
    for name, axis in zip("yx" if turned else "xy", (axes.xaxis, axes.yaxis), strict=True):
        label = axis.get_label_text()
        unit = re.search(r"\s\((.*?)\)|\[(.*?)\]", label)
        chart |= {f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])}
    return chart


def points(axes: Any, kind: str, series: list[tuple[str, Any]]) -> Chart:
    if any(len(xy) > MAX_POINTS for _, xy in series):
        return {"type": "unknown", "elements": []}
    elements = [
        {
            "label": label,
            "points": list(
                zip(values_on(axes.xaxis, xy[:, 0]), values_on(axes.yaxis, xy[:, 1]), strict=True)
            ),
        }
        for label, xy in series
    ]
    chart = labelled(axes, kind, elements)
    for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        chart[f"{name}_scale"] = scale_of(axis)
        chart[f"{name}_ticks"] = values_on(axis, axis.get_ticklocs())
        chart[f"{name}_tick_labels"] = tick_labels(axis)
    return chart


def bars(axes: Any, groups: list[Any]) -> Chart:
    turned = groups[0].orientation == "horizontal"
    axis, side = (axes.yaxis, 1) if turned else (axes.xaxis, 0)
    elements = [
        {
            "group": label_of(group, index, "Group"),
            "label": name_at(axis, bar.get_center()[side]),
            "value": bar.get_width() if turned else bar.get_height(),
        }
        for index, group in enumerate(groups)
        for bar in group
    ]
    return labelled(axes, "bar", elements, turned)


def boxes(axes: Any, side: int) -> Iterator[Chart]:
    """Each is a rectangle with two whiskers along the axis `side`, and a median across it."""
    # A plot that was drawn twice, to restyle it, has each of these twice.
    drawn = [(line.get_xydata(), line.get_linestyle() == "None") for line in axes.lines]
    lines = {(xy.tobytes(), dotted): (xy, dotted) for xy, dotted in drawn}.values()
    outlines = [xy for xy, _ in lines] + [patch.get_path().vertices for patch in axes.patches]
    closed = [xy for xy in outlines if len(xy) in (5, 6) and (xy[0] == xy[4]).all()]
    for box in {xy[:5].tobytes(): xy for xy in closed}.values():
        low, high, place = box[:5, side].min(), box[:5, side].max(), box[:4, 1 - side].mean()
        here = [
            (xy, dotted)
            for xy, dotted in lines
            if len(xy) and np.isclose(xy[:, 1 - side].mean(), place)
        ]
        pairs = [xy for xy, dotted in here if len(xy) == 2 and not dotted]
        whiskers = [xy[1, side] for xy in pairs if xy[0, 1 - side] == xy[1, 1 - side]]
        across = [
            xy for xy in pairs if np.isclose(np.ptp(xy[:, 1 - side]), np.ptp(box[:5, 1 - side]))
        ]
        if len(whiskers) == 2 and across:
            yield {
                "label": name_at(axes.xaxis if side else axes.yaxis, place),
                "min": min(whiskers),
                "first_quartile": low,
                "median": across[0][0, side],
                "third_quartile": high,
                "max": max(whiskers),
                "outliers": [value for xy, dotted in here if dotted for value in xy[:, side]],
            }


def contents(axes: Any) -> Chart:
    shapes = [patch for patch in axes.patches if not isinstance(patch, Shadow)]
    if shapes and all(isinstance(shape, Wedge) for shape in shapes):
        # Matplotlib divides a pie in single precision.
        slices = [
            {
                "label": w.get_label(),
                "angle": round(abs(float(w.theta2 - w.theta1)), 4),
                "radius": w.r,
            }
            for w in shapes
        ]
        return {"type": "pie", "elements": slices}
    for side in 1, 0:
        if found := list(boxes(axes, side)):
            return labelled(axes, "box_and_whisker", found, turned=not side)
    groups = [group for group in axes.containers if isinstance(group, BarContainer)]
    clouds = [cloud for cloud in axes.collections if isinstance(cloud, PathCollection)]
    if groups:
        return bars(axes, groups)
    if clouds and not axes.lines:
        return points(
            axes,
            "scatter",
            [
                (label_of(c, i, "Dataset"), np.asarray(c.get_offsets()))
                for i, c in enumerate(clouds)
            ],
        )
    if axes.lines and not axes.patches and not axes.collections:
        return points(
            axes,
            "line",
            [(label_of(line, i, "Line"), line.get_xydata()) for i, line in enumerate(axes.lines)],
        )
    return {"type": "unknown", "elements": []}


def describe(figure: Any) -> Chart | None:
    plots = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    charts = [{"title": axes.get_title() or None, **contents(axes)} for axes in plots]
    if len(charts) > 1:
        return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": charts}
    return charts[0] if charts else None
