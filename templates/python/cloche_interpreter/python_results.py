"""What E2B adds to Jupyter's results: charts, tables' data, JSON, and the images that are saved."""

import base64
import dataclasses
import enum
import functools
import json
import math
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure
from PIL.Image import Image

from . import charts
from .events import Fields, event_in_parts, result_fields


def simplify(value: Any) -> Any:
    """For json.dumps: the other types that have one obvious form."""
    if isinstance(value, np.generic | np.ndarray):
        simple = value.tolist()
        return float(simple) if isinstance(simple, np.floating) else simple  # a long double stays
    if value is pd.NaT or value is pd.NA:
        return None
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, uuid.UUID):
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


def plain(value: Any) -> Any:
    """What JSON can hold of anything."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    try:
        return plain(simplify(value))
    except TypeError:
        return str(value)


def result_event(bundle: Fields, is_main: bool) -> Iterator[bytes]:
    with suppress(TypeError, ValueError, RecursionError):
        return event_in_parts("result", result_fields(bundle, is_main))
    usable = {}
    for mime, value in bundle.items():
        with suppress(ValueError, RecursionError):  # an endless list, or a number too long to print
            value = plain(value)
            json.dumps(value)
            usable[mime] = value
    return event_in_parts("result", result_fields(usable, is_main))


def extra_formats(value: object) -> Fields:
    with suppress(Exception):  # a value is never lost for the sake of these
        if isinstance(value, Figure):
            return {"e2b/chart": charts.describe(value)}
        if isinstance(value, pd.DataFrame):
            return {"e2b/data": {str(name): column.tolist() for name, column in value.items()}}
        if isinstance(value, dict | list) and not hasattr(value, "_repr_json_"):
            text = json.dumps(value, default=simplify)
            return {"application/json": json.loads(text, parse_constant=lambda _: None)}
    return {}


def show_saved_images() -> None:
    save = Image.save

    @functools.wraps(save)
    def save_and_show(image: Any, fp: Any, *args: Any, **kwargs: Any) -> None:
        save(image, fp, *args, **kwargs)
        # These save images of their own. A figure is shown once, with its chart, as in Jupyter.
        caller = sys._getframe(1).f_globals.get("__name__") or ""
        if isinstance(fp, str | os.PathLike) and not caller.startswith(("matplotlib.", "PIL.")):
            display(image)

    Image.save = save_and_show
    Image.show = lambda image, title=None: display(image)


def install(shell: Any) -> None:
    formatter = shell.display_formatter
    format_value = formatter.format

    def format_with_extras(value: Any, include: Any = None, exclude: Any = None) -> Any:
        bundle, metadata = format_value(value, include, exclude)
        if bundle and not include:
            bundle = extra_formats(value) | bundle
        return bundle, metadata

    def format_main_result(value: Any) -> Any:
        """A string is its own text, as on E2B, which drops the quotes."""
        if type(value) is str:
            return {"text/plain": value}, {}
        bundle, metadata = format_with_extras(value)
        if bundle and isinstance(value, str) and bundle.get("text/plain") == repr(str(value)):
            bundle["text/plain"] = str(value)
        return bundle, metadata

    formatter.format = format_with_extras
    shell.displayhook.compute_format_data = format_main_result
    show_saved_images()
