"""Whether a twin, run beside compiled code to show its inside, computed the same."""

from __future__ import annotations

import numpy as np

from ..._model import Tapped

_TOLERANCES = {"float16": 2e-2, "bfloat16": 5e-2}


def agree(real: Tapped, twin: Tapped) -> bool:
    if real.shape != twin.shape or real.data is None or twin.data is None:
        return real.shape == twin.shape and real.data is twin.data
    tolerance = _TOLERANCES.get(real.dtype, 1e-3)
    finite = np.abs(real.data[np.isfinite(real.data)].astype(np.complex128))
    floor = tolerance * float(finite.max(initial=0.0))
    return bool(np.allclose(twin.data, real.data, tolerance, floor, equal_nan=True))
