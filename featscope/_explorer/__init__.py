"""The explorer: a widget, a page and a picture. ipywidgets and matplotlib load on first use."""

from .report import write_report
from .showing import make_explorer, show_comparison, show_explorer
from .still import static_picture

__all__ = ["make_explorer", "show_comparison", "show_explorer", "static_picture", "write_report"]
