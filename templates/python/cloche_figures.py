"""A matplotlib backend for which showing a figure means saving it, as ~/figure-N.png."""

import itertools
from pathlib import Path

from matplotlib._pylab_helpers import Gcf
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg

ARTIFACTS = Path("/home/user")
numbers = itertools.count(1)


class FigureManager(FigureManagerBase):
    def show(self) -> None:
        for number in numbers:
            try:
                file = (ARTIFACTS / f"figure-{number}.png").open("xb")
            except FileExistsError:
                continue
            with file:
                self.canvas.figure.savefig(file, format="png")
            return

    @classmethod
    def pyplot_show(cls, *, block: bool | None = None) -> None:
        for manager in sorted(Gcf.get_all_fig_managers(), key=lambda manager: manager.num):
            manager.show()
        # On a desktop, a blocking show() returns once its windows have been closed.
        if block is not False:
            Gcf.destroy_all()


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager
