"""Matplotlib figures of a recording. Each function returns its Figure, and needs no display."""

from ._functions import channels, histogram, history, overlay, overview

__all__ = ["channels", "histogram", "history", "overlay", "overview"]
