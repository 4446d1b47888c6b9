"""Charts as addresses for an image element, which runs nothing that a label may hold."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from galaxy_runner.text_output import plain

# One for each series. They differ in lightness too, for print and for the colour-blind.
_COLOURS = ("#25537b", "#f0b45a")
_LONGEST_LABEL = 26
_MOST_DATE_LABELS = 8
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bursar",
    "text.parse_math": False,
    "font.size": 10,
    "axes.axisbelow": True,
    "axes.edgecolor": "#8a929b",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e3e6ea",
    "legend.frameon": False,
}

Series = Mapping[str, Sequence[float]]
Points = Sequence[tuple[float, float]]


def ranking(labels: Sequence[str], series: Series, unit: str, *, stacked: bool = True) -> str:
    """Lying bars, the first at the top. Unless stacked, the first series is drawn over the second."""
    positions = range(len(labels))
    with _chart(5.4, 0.3 * len(labels) + 0.9, left=0.40) as axes:
        ends = [0.0] * len(labels)
        for order, (name, values) in enumerate(series.items()):
            starts = ends if stacked else 0
            axes.barh(positions, values, 0.66, starts, label=name, color=_COLOURS[order], zorder=3 - order)
            ends = [end + value for end, value in zip(ends, values, strict=True)]
        axes.set_yticks(positions, [_shortened(label, labels) for label in labels])
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)
        axes.set_xlabel(unit)
        return _finish(axes, "x", series)


def timeline(labels: Sequence[str], series: Series, unit: str) -> str:
    positions = range(len(labels))
    with _chart(11, 2.9, left=0.075) as axes:
        ends = [0.0] * len(labels)
        for order, (name, values) in enumerate(series.items()):
            axes.bar(positions, values, 0.8, ends, label=name, color=_COLOURS[order])
            ends = [end + value for end, value in zip(ends, values, strict=True)]
        step = -(-len(labels) // _MOST_DATE_LABELS)
        axes.set_xticks(positions[::step], labels[::step])
        axes.set_xlim(-0.6, len(labels) - 0.4)
        axes.set_ylabel(unit)
        return _finish(axes, "y", series)


def use_by_input(used: Points, asked: Points, learnt: Points, unit: str) -> str:
    """Each point is an input size in bytes and an amount. Both span powers of ten, so nothing may be zero."""
    with _chart(5.4, 3, left=0.16) as axes:
        for points, name, style in (
            (asked, "Asked for", {"linestyle": "", "marker": "_", "color": "#8a929b"}),
            (used, "Used", {"linestyle": "", "marker": ".", "color": _COLOURS[0], "alpha": 0.5, "mew": 0}),
            (learnt, "Learnt size", {"color": "#d9820f", "marker": "_" if len(learnt) == 1 else ""}),
        ):
            if points:
                axes.plot(*zip(*points, strict=True), label=name, **style)
        axes.set(xscale="log", yscale="log", xlabel="Input", ylabel=unit)
        for axis, limit in ((axes.xaxis, axes.set_xlim), (axes.yaxis, axes.set_ylim)):
            low, high = axis.get_view_interval()
            # A narrow range would have no tick.
            room = max(6 * low / high, 1) ** 0.5
            limit(low / room, high * room)
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,), numticks=6))
            axis.set_minor_locator(NullLocator())
            axis.set_major_formatter("{x:,g}")
        axes.xaxis.set_major_formatter(EngFormatter("B"))
        axes.grid()
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0)
        return _address(axes)


@contextmanager
def _chart(width_inches: float, height_inches: float, left: float) -> Iterator[Axes]:
    """Fixed margins line the charts up, and take a third of the time of an automatic layout."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The browser sets the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        bottom, top = 0.55 / height_inches, 0.35 / height_inches
        yield Figure((width_inches, height_inches)).add_axes((left, bottom, 0.96 - left, 1 - bottom - top))


def _finish(axes: Axes, measured: str, series: Series) -> str:
    axis = axes.xaxis if measured == "x" else axes.yaxis
    are_counts = all(isinstance(value, int) for values in series.values() for value in values)
    axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=are_counts))
    axis.set_major_formatter("{x:,.12g}")
    axis.grid()
    if len(series) > 1:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
    return _address(axes)


def _address(axes: Axes) -> str:
    drawing = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(drawing, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"


def _shortened(label: str, labels: Sequence[str]) -> str:
    """Keeps its start, and the place at which it differs from the label that is most like it."""
    text = plain(label).replace("\n", "?")
    if len(text) <= _LONGEST_LABEL:
        return text
    others = [each for each in labels if each != label]
    alike = max((n for n in range(len(label) + 1) for each in others if each[:n] == label[:n]), default=0)
    if alike < _LONGEST_LABEL - 1:
        return text[: _LONGEST_LABEL - 1] + "…"
    half = _LONGEST_LABEL // 2 - 1
    start = min(alike - 2, len(text) - half)
    return f"{text[:half]}…{text[start : start + half]}{'…' * (start + half < len(text))}"
