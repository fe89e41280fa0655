"""Line charts as SVG."""

import io
from collections.abc import Mapping
from dataclasses import dataclass

from numpy.typing import ArrayLike

from causal_imaging.reports.page import data_uri


@dataclass(frozen=True)
class Line:
    """`style` is a matplotlib format, such as "o" for points or "k:" for a dotted reference."""

    x: ArrayLike
    y: ArrayLike
    style: str = "-"


@dataclass(frozen=True)
class Chart:
    """Lines are named in a legend where there are several, except those whose name starts with an underscore."""

    title: str
    x_label: str
    y_label: str
    lines: Mapping[str, Line]
    y_range: tuple[float, float] | None = None
    size: tuple[float, float] = (3.7, 3.0)

    def svg(self) -> bytes:
        from matplotlib import rc_context  # slow to import, and most predictions draw no chart
        from matplotlib.figure import Figure

        with rc_context({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "", "text.parse_math": False}):
            figure = Figure(figsize=self.size)
            width, height = self.size
            axes = figure.add_axes((0.7 / width, 0.5 / height, 1 - 0.85 / width, 1 - 0.8 / height))
            for name, line in self.lines.items():
                axes.plot(line.x, line.y, line.style, label=name, markersize=4)
            axes.set(title=self.title, xlabel=self.x_label, ylabel=self.y_label, ylim=self.y_range)
            axes.spines[["top", "right"]].set_visible(False)
            if self.x_label in ("Epoch", "Frame"):
                axes.locator_params(axis="x", integer=True)
            if sum(not name.startswith("_") for name in self.lines) > 1:
                axes.legend(frameon=False, fontsize=8)
            content = io.BytesIO()
            figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
        return content.getvalue()

    def uri(self) -> str:
        return data_uri(self.svg(), "image/svg+xml")
