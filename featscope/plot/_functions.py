"""The public functions. They check their arguments, and only then import matplotlib."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Sequence

from .._model import STATS, FeatscopeError
from .._recording import reader_of
from .._tiles import SCALES
from ._arguments import check_choice, check_integer, track_for
from ._subject import subject_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def channels(
    x: Any,
    *,
    step: int | None = None,
    sample: int = 0,
    channels: int | Sequence[int] | slice | None = None,
    top: int | None = None,
    scale: str = "channel",
    layout: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw one sample: a grid of feature maps, or a heat map, bars or a curve if that fits better.

    Args:
        x: A track, a snapshot, an array or a dygraph tensor.
        step: A track's step. The default is its last.
        sample: Which sample of the batch.
        channels: The channels to draw, in this order: an index, a list, a range or a slice.
        top: Draw only this many: the channels of widest spread, or the highest bars.
        scale: "channel" gives each tile its own colour scale, and "shared" gives them all one.
        layout: What the axes mean, such as "NHWC", "NTD" or "attention". The default is a guess.
        ax: Axes to draw into. The default is a new figure.
    """
    check_choice("scale", scale, SCALES)
    sample = check_integer("sample", sample)
    top = None if top is None else check_integer("top", top, least=1)
    subject = subject_of(x, step)
    from ._channels import draw_channels

    return draw_channels(subject, sample, channels, top, scale, layout, ax)


def histogram(
    x: Any, *, step: int | None = None, log: bool = False, ax: Axes | None = None
) -> Figure:
    """Draw the distribution of a whole tensor. It needs no kept values.

    Args:
        x: A track, a snapshot, an array or a dygraph tensor.
        step: A track's step. The default is its last.
        log: Put the counts on a logarithmic axis.
        ax: Axes to draw into. The default is a new figure.
    """
    if log not in (True, False):
        raise FeatscopeError(f"log={log!r} is not a switch. Give True or False.")
    subject = subject_of(x, step)
    from ._histogram import draw_histogram

    return draw_histogram(subject, bool(log), ax)


def history(track: Any, stat: str | None = None, *, ax: Axes | None = None) -> Figure:
    """Draw a tensor over the steps, and mark those at which it held NaN or Inf.

    Args:
        track: A track, such as `rec["loss"]`.
        stat: "min", "max", "mean", "std", "zeros", "nans" or "infs". The default is a scalar's
            value, or the mean with its spread and range.
        ax: Axes to draw into. The default is a new figure.
    """
    if stat is not None:
        check_choice("stat", stat, STATS)
    checked = track_for(track)
    from ._history import draw_history

    return draw_history(checked, stat, ax)


def overview(rec: Any, stat: str = "std", *, ax: Axes | None = None) -> Figure:
    """Draw a heat map of tensors by steps. A cell of many shows the most extreme of them.

    Args:
        rec: A recording, whose first stream is drawn, or one of `rec.streams`.
        stat: "min", "max", "mean", "std", "zeros" (as a share), "nans", "infs" or "nonfinite".
        ax: Axes to draw into. The default is a new figure.
    """
    check_choice("stat", stat, (*STATS, "nonfinite"))
    reader = reader_of(rec)
    from ._overview import draw_overview

    return draw_overview(reader, stat, ax)


def overlay(
    x: Any,
    image: Any = None,
    *,
    step: int | None = None,
    sample: int = 0,
    channel: int | str = "mean",
    ax: Axes | None = None,
) -> Figure:
    """Lay a feature map over the image that it came from.

    Args:
        x: A track, a snapshot, an array or a dygraph tensor.
        image: An array, a track, a PIL image or the path of an image file. The default is the
            recording's own input, with its normalisation undone.
        step: A track's step. The default is its last.
        sample: Which sample of the batch.
        channel: An index, "mean" for the mean over channels, or "gradcam", which needs gradients.
        ax: Axes to draw into. The default is a new figure.
    """
    if isinstance(channel, str):
        check_choice("channel", channel, ("mean", "gradcam"), "or a channel's index")
    else:
        channel = check_integer("channel", channel)
    sample = check_integer("sample", sample)
    subject = subject_of(x, step)
    from ._overlay import draw_overlay

    return draw_overlay(subject, image, sample, channel, ax)
