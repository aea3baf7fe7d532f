"""Giving a copy of a program the backward pass that a `fetch` asks for."""

from __future__ import annotations

from typing import Any

from ..._model import FeatscopeError, format_shape
from .framework import fluid, fluid_mode, program_around
from .listing import DENSE, FEEDS, FETCHES, Listing, Op
from .outline import Outline, Site

_METRICS = ("accuracy", "auc")


def find_loss(outline: Outline) -> Site:
    """The loss that an optimizer was given, or else the only scalar that the program ends in."""
    made = [s for s in outline.sites.values() if s.kind == "activation" and s.block == 0]
    losses = [site for site in made if site.op and site.op.is_loss]
    used = {source for site in made for source in site.sources}
    scalars = losses[-1:] or [
        site
        for site in made
        if site not in used
        and "float" in site.variable.dtype
        and all(size == 1 for size in site.variable.shape or ())
        and not (site.op and site.op.type in _METRICS)
    ]
    if len(scalars) == 1:
        return scalars[0]
    if scalars:
        raise FeatscopeError(
            "grads=True needs one scalar to differentiate, and this program ends in "
            f"{len(scalars)}: {', '.join(site.name for site in scalars[:5])}. Call "
            "append_backward on the loss, or pass grads=(key, index)."
        )
    raise FeatscopeError(
        "grads=True needs a loss or a scalar output, and this program has none. Pass "
        "grads=(key, index) to differentiate tensor[:, index].sum()."
    )


def check_column(site: Site, index: int) -> None:
    shape = site.variable.shape or ()
    described = f"{site.name} {format_shape(shape)} {site.variable.dtype}"
    if site.kind != "activation" or len(shape) < 2 or "float" not in site.variable.dtype:
        raise FeatscopeError(
            f"grads=(key, index) differentiates tensor[:, index].sum(), which {described} does not "
            "allow. Give a float tensor with two or more axes that the model computes."
        )
    if not site.lasts:
        raise FeatscopeError(
            f"{site.name} is inside a loop or a branch, or is overwritten, so it cannot be "
            "differentiated. Give a tensor that is computed from it."
        )
    if shape[1] is not None and not -shape[1] <= index < shape[1]:
        raise FeatscopeError(
            f"The index {index} is outside axis 1 of {described}. Give 0 to {shape[1] - 1}."
        )


def differentiate(program: Any, outline: Outline, site: Site, index: int | None) -> Listing:
    """The program's forward pass, and the gradients of `site` or of `site[:, index].sum()`."""
    api = fluid()
    desc = api.core.ProgramDesc(outline.listing.desc)
    if any(op.is_backward for op in outline.listing.blocks[0]):
        desc = api.core.prune_backward(desc)[0]
    forward = Listing(desc)
    _leave_test_mode(forward)
    dropouts = [op for op in forward.walk() if op.type == "dropout" and op.attr("is_test")]
    for op in dropouts:
        _turn_into_scale(op)
    copy = program_around(forward.desc)
    frozen = _frozen(program, outline)
    for block, variables in zip(copy.blocks, forward.variables):
        for name, variable in variables.items():
            is_integer = variable.type == DENSE and "float" not in variable.dtype
            block.vars[name].stop_gradient = is_integer or name in frozen

    with fluid_mode(), api.framework.program_guard(copy, api.framework.Program()):
        block = copy.global_block()
        first_added = len(block.ops)
        loss = _add_sum(block, site, index)
        added = block.ops[first_added:]
        try:
            api.backward.append_backward(loss)
        except Exception as error:
            raise FeatscopeError(
                f"Paddle cannot differentiate {site.name}, so fetch it without grads. It says: "
                + str(error).strip().rpartition("Error Message Summary:")[2].strip("-\n ")[:300]
            ) from error
    for op in added:
        op.desc._set_attr("op_role", 1)  # They are no part of the model's forward pass.
    for op in dropouts:
        op.desc.copy_from(desc.block(op.block).op(op.index))
    return Listing(copy.desc)


def _frozen(program: Any, outline: Outline) -> set[str]:
    """The variables at which the user stopped gradients. Exporting stops them everywhere."""
    if any(op.type in (*FEEDS, *FETCHES) for op in outline.listing.blocks[0]):
        return set()
    variables = (each for block in program.blocks for each in block.vars.values())
    stopped = {variable.name for variable in variables if variable.stop_gradient}
    return stopped - {site.name for site in outline.inputs}


def _add_sum(block: Any, site: Site, index: int | None) -> Any:
    source = block.var(site.variable.name)
    source.stop_gradient = False

    def add(op_type: str, slot: str, value: Any, **attrs: Any) -> Any:
        result = block.create_var(name=f"featscope.{op_type}", dtype=source.dtype)
        block.append_op(type=op_type, inputs={slot: value}, outputs={"Out": result}, attrs=attrs)
        return result

    if index is not None:
        end = index + 1 or 2**31 - 1
        source = add("slice", "Input", source, axes=[1], starts=[index], ends=[end])
    return add("reduce_sum", "X", source, dim=[0], reduce_all=True)


def _leave_test_mode(listing: Listing) -> None:
    """Make ops keep what their gradients need, and compute what they did."""
    for op in listing.walk():
        if op.attr("is_test") and op.type in ("batch_norm", "sync_batch_norm", "while", "lrn"):
            op.desc._set_attr("is_test", False)
            if op.type.endswith("batch_norm"):
                op.desc._set_attr("use_global_stats", True)


def _turn_into_scale(dropout: Op) -> None:
    """In test mode dropout only scales, and has no mask for its own gradient to use."""
    upscaled = dropout.attr("dropout_implementation") == "upscale_in_train"
    scratch = fluid().core.ProgramDesc()
    scale = scratch.block(0).append_op()
    scale.set_type("scale")
    scale.set_input("X", dropout.input("X"))
    scale.set_output("Out", dropout.output("Out"))
    scale._set_attr("scale", 1.0 if upscaled else 1.0 - dropout.attrs["dropout_prob"])
    scale._set_attr("op_role", dropout.role)
    scale.check_attrs()
    dropout.desc.copy_from(scale)
