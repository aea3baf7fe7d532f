"""See the shapes, histograms and feature maps inside a PaddlePaddle model.

with featscope.watch() as rec:
    exe.run(program, feed=batch, fetch_list=[loss])  # unchanged
featscope.plot.channels(rec["conv2d_0"]).savefig("conv.png")
"""

import sys as _sys
from typing import Any as _Any

from . import plot
from ._api import compare, fetch, load, shapes, watch
from ._engines.zlib_clash import repair_zlib as _repair_zlib
from ._inputs import read_image
from ._model import FeatscopeError
from ._version import __version__

__all__ = [
    "FeatscopeError",
    "__version__",
    "compare",
    "fetch",
    "load",
    "plot",
    "read_image",
    "shapes",
    "watch",
]


def load_ipython_extension(shell: _Any) -> None:
    """Register the magic. `%load_ext featscope` calls this, and so does `import featscope`."""
    from ._magic import register

    register(shell)


_repair_zlib()
if _shell := getattr(_sys.modules.get("IPython"), "get_ipython", lambda: None)():
    load_ipython_extension(_shell)
