"""Why a tensor was not captured, in the same words for both formats."""

from __future__ import annotations

from ..._model import FeatscopeError

NOT_RUN = "its loop made no pass, or its branch was not taken"


def needs_input(name: str) -> str:
    return f'it needs the input "{name}", which was not given'


def needs_outside(op: str) -> str:
    return f"it needs the op {op}, which acts outside the program, so fetch does not run it"


def no_value(parameter: str) -> FeatscopeError:
    return FeatscopeError(
        f'The parameter "{parameter}" has no value yet. Run the startup program or load the '
        "weights first, and fetch inside the same scope_guard. featscope.shapes needs neither."
    )
