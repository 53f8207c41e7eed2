"""The report's plots. Series differ in shape or line as well as in colour."""

import base64
import io
import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter

from abas.models.thresholds import HeldOut

BLUE, ORANGE, GREY = "#0072B2", "#D55E00", "#767676"
SHOWN_CLASSES = 40


def _axes(x: str, y: str = "", height: float = 2.8, width: float = 4.4) -> Axes:
    axes = Figure((width, height), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _image(axes: Axes) -> str:
    """A data URL. As an image, nothing in the plot can act as markup."""
    if len(axes.get_legend_handles_labels()[1]) > 1:
        axes.figure.legend(loc="outside upper center", ncols=3, frameon=False, fontsize="small")
    file, figure = io.BytesIO(), axes.figure
    assert isinstance(figure, Figure)
    with warnings.catch_warnings(action="ignore"):  # class names may use glyphs that the font lacks
        figure.savefig(file, format="png", dpi=160)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def progress(times: Sequence[float], scores: Sequence[float], baseline: float | None) -> str:
    axes = _axes("seconds", "score")
    axes.plot(times, scores, ".", color=GREY, label="trial")
    axes.step(times, np.maximum.accumulate(scores), where="post", color=BLUE, label="best so far")
    if baseline is not None:
        axes.axhline(baseline, color=ORANGE, linestyle="--", label="source only")
    return _image(axes)


def bars(values: dict[str, float], label: str) -> str:
    axes = _axes(label, height=0.8 + 0.22 * len(values))
    axes.barh(list(values), list(values.values()), color=BLUE)
    axes.invert_yaxis()
    return _image(axes)


def effect(name: str, values: Sequence[object], scores: Sequence[float], log: bool) -> str:
    axes = _axes(name, "score", height=1.9, width=2.6)
    shown = np.array(values)
    axes.plot(shown.astype(str) if shown.dtype == bool else shown, scores, ".", color=BLUE)
    if log:
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    return _image(axes)


def budgets(low: Sequence[float], high: Sequence[float]) -> str:
    axes = _axes("score at the smaller budget", "score after promotion")
    axes.plot(low, high, "o", color=BLUE)
    axes.axline((low[0], low[0]), slope=1, color=GREY, linestyle=":")
    return _image(axes)


def features(title: str, source: np.ndarray, target: np.ndarray) -> str:
    from sklearn.manifold import TSNE

    both = np.concatenate([source, target])
    tsne = TSNE(perplexity=min(20, len(both) // 3), max_iter=400, init="random", random_state=0)
    points = tsne.fit_transform(both)
    axes = _axes(title, height=3.6)
    axes.plot(
        *points[: len(source)].T, "o", color=BLUE, fillstyle="none", markersize=4, label="source"
    )
    axes.plot(*points[len(source) :].T, "x", color=ORANGE, markersize=4, label="target")
    axes.set(xticks=[], yticks=[])
    return _image(axes)


def shares(classes: list[str], source: np.ndarray, target: np.ndarray) -> str:
    order = np.argsort(-target, kind="stable")[:SHOWN_CLASSES]
    axes = _axes("share of images", height=1.1 + 0.17 * len(order))
    axes.barh(range(len(order)), target[order], color=BLUE, label="target, predicted")
    axes.plot(source[order], range(len(order)), "D", color=ORANGE, mec="white", label="source")
    axes.set_yticks(
        range(len(order)), [classes[c][:28] for c in order], parse_math=False, fontsize=8
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(len(order), -1)
    return _image(axes)


def exits(held: HeldOut) -> str:
    axes = _axes("share of the full compute", "agreement with the top exit")
    curve = held.budgets()
    axes.plot(curve, [held.agreement(budget) for budget in curve], color=BLUE, label="--budget")
    axes.plot(held.costs, held.agrees.mean(1), "s:", color=ORANGE, label="--exit")
    axes.axvline(held.recommended(), color=GREY, linestyle="--", label="recommended")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _image(axes)
