"""How much error is ordinary rounding."""

from __future__ import annotations

import math
from typing import Any, Iterable, NamedTuple

#: As shares of a tensor's scale: what one op may add, and the most that any depth may gather.
_ROUNDING = {
    "bfloat16": (2e-2, 0.3),
    "float16": (3e-3, 5e-2),
    "float32": (1e-5, 1e-3),
    "complex64": (1e-5, 1e-3),
    "float64": (1e-12, 1e-9),
    "complex128": (1e-12, 1e-9),
}
#: One op may enlarge the error in its inputs this much. A sigmoid of large logits comes close.
_GAIN = 30
_HALF_GAIN = 4
#: Assumed where no graph tells how many ops lie before a tensor.
UNKNOWN_DEPTH = 100
#: Rounding flips a few ReLUs and maxima, and each flip changes some of a gradient outright.
_FLIPS = 2e-2


class Limits(NamedTuple):
    """The user's tolerances."""

    rtol: float | None = None
    atol: float | None = None


class Allowance(NamedTuple):
    """What one pair of tensors may be apart."""

    limits: Limits
    #: The default, as a share of the tensor's largest magnitude.
    share: float
    #: The whole error's length may be this share of the tensor's, whatever single elements do.
    overall: float = 0.0

    def limit(self, scale: Any, magnitudes: Any) -> Any:
        rtol, atol = self.limits
        if atol is not None:
            return atol + (rtol or 0) * magnitudes
        return scale * (self.share if rtol is None else rtol)

    def summary_limit(self, scale: Any) -> Any:
        return self.limit(scale, scale) + self.overall * scale


def coarsest(dtypes: Iterable[str]) -> str | None:
    """The float type that rounds most, or None if there is no float."""
    present = set(dtypes)
    return next((dtype for dtype in _ROUNDING if dtype in present), None)


def allow(
    limits: Limits,
    dtype: str | None,
    *,
    depth: int = 1,
    inherited: float = 0.0,
    suspect: bool = False,
    gradient: bool = False,
) -> Allowance:
    """`depth` ops lie between a tensor and the pairs before it, which are `inherited` apart.

    A `suspect` op is known to have other settings, so it gets no benefit of the doubt.
    """
    if dtype is None:
        return Allowance(limits, 0.0)
    each, most = _ROUNDING[dtype]
    gain = _HALF_GAIN if dtype.endswith("16") or suspect else _GAIN
    own = each * (0.05 if suspect and not dtype.endswith("16") else math.sqrt(depth))
    share = min(max(own, gain * inherited), most)
    flips = gradient and inherited > 0 and limits == Limits()
    return Allowance(limits, share, max(_FLIPS, share) if flips else 0.0)
