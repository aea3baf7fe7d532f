"""A Fluid op under the name and attributes that Paddle 3 gives it, for the shared rules."""

from __future__ import annotations

from typing import Any

from ..._model import op_family
from .listing import Op

_OPS = {
    "elementwise_floordiv": "floor_divide",
    "elementwise_mod": "remainder",
    "tensor_array_to_tensor": "array_to_tensor",
}


def in_modern_terms(op: Op) -> tuple[str, dict[str, Any]]:
    name, attrs = _OPS.get(op.type) or op_family(op.type), dict(op.attrs)
    if name == "transpose":
        attrs["perm"] = attrs.get("axis", [])
    elif name == "unsqueeze":
        attrs["axis"] = attrs.get("axes", [])
    elif op.type.startswith("reduce_"):
        name = op.type[len("reduce_") :]
        attrs["axis"] = [] if attrs.get("reduce_all") else attrs.get("dim", [])
    elif name == "full" and attrs.get("str_value"):
        attrs["value"] = float(attrs["str_value"])
    elif name == "assign_value":
        given = (value for key, value in attrs.items() if key.endswith("values"))
        attrs["values"] = next(filter(None, given), [])
    return name, attrs
