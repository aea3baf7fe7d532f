"""The settings in which two paired ops differ."""

from __future__ import annotations

import math
from typing import Any

from ..._model import Tensor
from ..spelling import attr, family, integers
from .side import Side

#: Each with its other spellings. Only those that mean the same on every engine are here.
_SETTINGS = {
    "epsilon": (),
    "strides": (),
    "paddings": (),
    "dilations": (),
    "groups": (),
    "ceil_mode": (),
    "align_corners": (),
    "approximate": (),
    "negative_slope": (),
    "slope": (),
    "p": ("dropout_prob",),
}
_MODAL = ("batch_norm", "dropout")


def changed_settings(a: Tensor, b: Tensor) -> dict[str, tuple[Any, Any]]:
    changed = {}
    for name, others in _SETTINGS.items():
        own, theirs = (_plain(attr(tensor.attrs, name, *others)) for tensor in (a, b))
        if own is None or theirs is None or isinstance(own, str) != isinstance(theirs, str):
            continue
        floats = isinstance(own, float) and isinstance(theirs, float)
        if not (math.isclose(own, theirs, rel_tol=1e-6) if floats else own == theirs):
            changed[name] = own, theirs
    return changed


def _plain(value: Any) -> Any:
    """2 for [2, 2], as a layer may have been given it."""
    found = None if isinstance(value, (bool, float)) else integers(value)
    return value if not found else found[0] if len(set(found)) == 1 else found


def in_training_mode(side: Side, tensor: Tensor) -> bool | None:
    """None for an op that does the same in both modes, or whose mode is not known."""
    if family(tensor.op) not in _MODAL:
        return None
    if tensor.attrs.get("use_global_stats"):
        return False
    return not tensor.attrs["is_test"] if "is_test" in tensor.attrs else side.training
