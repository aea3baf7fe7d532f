"""From an array to coloured tiles, with NumPy alone: what the plots and the explorer share."""

from .channels import ORDERS, ChannelStats, channel_stats, order_channels
from .colours import (
    FLAT,
    GAP,
    LEVELS,
    NAN,
    NEGATIVE_INF,
    POSITIVE_INF,
    SCALES,
    Scale,
    colour_codes,
    palette,
    scale_of,
)
from .cutting import Tiles, View, cut, shrink
from .guessing import guess_layout
from .layouts import Layout, layout_names, parse_layout
from .pictures import viewable

__all__ = [
    "FLAT",
    "GAP",
    "LEVELS",
    "NAN",
    "NEGATIVE_INF",
    "ORDERS",
    "POSITIVE_INF",
    "SCALES",
    "ChannelStats",
    "Layout",
    "Scale",
    "Tiles",
    "View",
    "channel_stats",
    "colour_codes",
    "cut",
    "guess_layout",
    "layout_names",
    "order_channels",
    "palette",
    "parse_layout",
    "scale_of",
    "shrink",
    "viewable",
]
