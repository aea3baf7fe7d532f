"""Explanations from evidence alone, for the spellings and corners that no short run reaches."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featscope._analysis import check_call, check_shapes, explain
from featscope._analysis.windows import Window
from featscope._core import Crash, Graph, Incident, OpCall, Operand, Tapped, Tensor
from featscope._engines.incidents import examined
from featscope._engines.paddle.error_text import paddle_summary
from featscope._engines.paddle.ops import op_in_error, op_of


def operand(name, *shape):
    return Operand(name, shape, "float32")


def tensor(name, op, inputs, shape, /, **attrs):
    kind = {"feed": "input", "weight": "parameter"}.get(op, "activation")
    return Tensor(name, kind, op_of(op, attrs), tuple(inputs.split()), shape, "float32")


def crash_at(tensors, error="", **details):
    """The last tensor's op fails, after all the others were computed."""
    *earlier, last = tensors
    graph = Graph(tensors)
    inputs = tuple(Operand(name, graph[name].shape, "float32") for name in last.inputs)
    computed = {one.name: Tapped(None, "float32", one.shape) for one in earlier}
    return Crash(
        error,
        graph,
        OpCall(last.op, inputs, (last.name,), **details),
        computed,
        raiser=op_in_error(error),
    )


@given(
    st.builds(
        Window,
        axis=st.just(2),
        word=st.just("height"),
        kernel=st.integers(1, 7),
        stride=st.integers(1, 4),
        padding=st.none() | st.integers(0, 5),
        dilation=st.integers(1, 3),
        ceil=st.booleans(),
    ),
    st.integers(1, 6),
)
def test_smallest_input_is_the_least_that_gives_the_output(window, output):
    least = next(size for size in range(1, 100) if window.output(size) >= output)
    assert window.smallest(output, overhang=True) == least
    assert window.output(window.smallest(output)) >= output


def test_size_is_followed_through_a_transpose_a_pad_and_an_upsampling():
    message = explain(
        crash_at(
            [
                tensor("image", "feed", "", (1, 2, 40, 3)),
                tensor("first", "transpose2", "image", (1, 3, 2, 40), axis=[0, 3, 1, 2]),
                tensor("padded", "pad3d", "first", (1, 3, 3, 40)),
                tensor("large", "nearest_interp_v2", "padded", (1, 3, 6, 80), scale=[2.0, 2.0]),
                tensor("out", "pool2d", "large", None, ksize=[11, 1], strides=[1, 1]),
            ]
        ),
        0,
    ).message
    assert "The height went 2 -> 3 -> 6" in message
    assert "The smallest input height that works is 5, and image has 2." in message


def test_a_larger_input_is_not_advised_past_an_adaptive_pool():
    message = explain(
        crash_at(
            [
                tensor("image", "feed", "", (1, 3, 64, 64)),
                tensor("small", "pool2d", "image", (1, 3, 2, 2), ksize=[2, 2], adaptive=True),
                tensor("out", "pool2d", "small", None, ksize=[3, 3], strides=[1, 1]),
            ]
        ),
        0,
    ).message
    assert "smallest input" not in message
    assert "is 3, and small (pool2d) has 2" in message


def test_later_windows_count_towards_the_smallest_input():
    graph = Graph(
        [
            tensor("signal", "feed", "", (1, 4, 4)),
            tensor("w", "weight", "", (4, 4, 7)),
            tensor("first", "conv1d", "signal w", (1, 4, None)),
            tensor("active", "relu", "first", (1, 4, None)),
            tensor("second", "conv1d", "active w", (1, 4, None)),
        ]
    )
    message = check_shapes(graph)
    assert "The smallest input length that works is 13, and signal has 4." in message
    assert "7 is enough for this op" in message


def test_an_empty_input_is_traced_to_the_window_that_raised_nothing():
    failure = explain(
        crash_at(
            [
                tensor("image", "feed", "", (2, 1, 2, 2)),
                tensor("pooled", "pool2d", "image", (2, 1, 0, 0), ksize=[3, 3], strides=[1, 1]),
                tensor("flat", "flatten", "pooled", (2, 0)),
                tensor("w", "weight", "", (4, 2)),
                tensor("out", "matmul", "flat w", None),
            ]
        ),
        3,
    )
    assert failure.op == "matmul"
    assert "pool2d raised nothing" in failure.message
    assert "The 3x3 window does not fit a 2x2 input" in failure.message
    assert failure._tensors == ("flat", "pooled", "image")


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "expected"),
    [
        ("mul", [(2, 3, 4), (10, 5)], {"x_num_col_dims": 1}, "12 = 3 x 4 values in each row"),
        ("mul", [(2, 3, 4), (4, 5)], {"x_num_col_dims": 2}, None),
        ("matmul", [(2, 3), (4, 3)], {"transpose_Y": True}, None),
        ("matmul_v2", [(2, 3), (3, 4)], {"trans_y": True}, "3 against 4"),
        ("elementwise_add", [(2, 3, 4), (3,)], {"axis": 1}, None),
        ("elementwise_add", [(2, 3, 4), (3, 1, 1)], {"axis": 1}, None),
        ("elementwise_add", [(2, 3, 4), (3,)], {"axis": -1}, "4 against 3"),
        ("concat", [(2, 3), (0,)], {"axis": 1}, None),
        ("concat", [(2, 3), (2, 3, 1)], {"axis": 1}, "number of axes: 2 against 3"),
        ("sum", [(2, 3), (1, 3)], {}, "2 against 1"),
        ("expand", [(2, 3)], {"expand_times": [2, 5]}, None),
        ("expand_v2", [(2, 3)], {"shape": [2, 5]}, "3 against 5"),
        ("pool2d", [(1, 1, 2, 2)], {"ksize": [7, 7], "global_pooling": True}, None),
        ("pool2d", [(1, 1, 2, 2)], {"ksize": [7, 7], "padding_algorithm": "SAME"}, None),
        ("pool2d", [(1, 1, 1, 1)], {"ksize": [2, 2], "strides": [2, 2]}, None),
        (
            "pool2d",
            [(1, 2, 9, 9)],
            {"ksize": 3, "strides": 1, "data_format": "NHWC"},
            "height of 2",
        ),
        ("conv3d", [(1, 1, 2, 9, 9), (1, 1, 3, 3, 3)], {}, "depth of 2"),
        ("conv2d", [(1, 1, 4, 9), (1, 1, 3, 3)], {"dilations": [3, 1]}, "kernel 3 with dilation 3"),
        (
            "depthwise_conv2d",
            [(1, 8, 9, 9), (8, 1, 3, 3)],
            {"groups": 8, "data_format": "NCHW"},
            None,
        ),
        (
            "conv2d_transpose",
            [(1, 8, 1, 1), (8, 4, 3, 3)],
            {"groups": 1, "data_format": "NCHW"},
            None,
        ),
    ],
)
def test_spellings(op, inputs, attrs, expected):
    slots = "XX" if op in ("concat", "sum") else "xy"
    operands = tuple(operand("t", *shape) for shape in inputs)
    refusal = check_call(OpCall(op_of(op, attrs, slots), operands))
    assert refusal is None if expected is None else expected in refusal


def test_unknown_sizes_are_never_refused():
    graph = Graph(
        [
            tensor("a", "feed", "", (None, 3, None, None)),
            tensor("b", "feed", "", (4, 3, 7, None)),
            tensor("sum", "elementwise_add", "a b", (4, 3, 7, None)),
            tensor("both", "concat", "a b", (4, 6, 7, None), axis=1),
            tensor("pooled", "pool2d", "a", (None, 3, None, None), ksize=[9, 9]),
            tensor("flat", "reshape2", "a", (None, 11), shape=[-1, 11]),
        ]
    )
    assert check_shapes(graph) is None


def test_reader_that_swaps_its_fields():
    graph = Graph(
        [
            Tensor("image", "input", op_of("read"), shape=(None, 4), dtype="float32"),
            Tensor("label", "input", op_of("read"), shape=(None, 1), dtype="int64"),
        ]
    )
    supplied = (Operand("0", (8, 1), "int64"), Operand("1", (8, 4), "float32"))
    crash = Crash("", graph, OpCall(op_of("read")), supplied=supplied, declared=("image", "label"))
    assert "(8, 1) int64 for image, which is declared (?, 4) float32" in explain(crash, 0).message


@pytest.mark.paddle
def test_backward_op_and_loop_pass_are_in_the_headline():
    tensors = [tensor("x", "feed", "", (2, 2)), tensor("y", "inverse_grad", "x", None)]
    crash = crash_at(tensors, "(InvalidArgument) No.", source="a.py:3", iteration=4, backward=True)
    assert explain(examined(crash), 7).message.splitlines()[:2] == [
        "inverse_grad failed at a.py:3, step 7, in iteration 4 of the loop, in the backward pass.",
        "Paddle says: No.",
    ]


def test_an_op_that_was_not_found_and_text_that_would_drive_a_terminal():
    failure = explain(examined(Crash("boom \x1b[2J", Graph())), 1)
    assert (failure.op, failure.shapes) == ("", [])
    assert "It raised Exception: boom \\x1b[2J" in failure.message


def test_ids_in_a_loop_are_traced_in_the_current_pass():
    ids = Tensor("ids", "input", op_of("feed"), dtype="int64")
    one = Tensor("one", "activation", op_of("slice"), ("ids",), dtype="int64", in_loop=True)
    passes = tuple(Tapped.of(np.array([value])) for value in (1, 9))
    computed = {"ids": Tapped.of(np.array([[1], [9], [2]])), "one": Tapped.looped(passes)}
    inputs = (operand("table", 5, 2), Operand("one", (1,), "int64", np.array([9])))
    crash = Crash(
        "",
        Graph([ids, one]),
        OpCall(op_of("lookup_table_v2", slots=["W", "Ids"]), inputs, iteration=1),
        computed,
    )
    assert "Id 9 at position [1, 0] of ids" in explain(crash, 0).message


@given(st.data(), st.sampled_from(["concat", "stack"]), st.lists(st.integers(1, 3), max_size=2))
def test_an_id_is_traced_to_its_place_in_a_joined_part_that_was_freed(data, kind, sizes):
    shape = [2, *sizes]
    rank = len(shape) + (kind == "stack")
    axis, parts = data.draw(st.integers(-rank, rank - 1)), {}
    for name in "abc":
        if kind == "concat":
            shape[axis] = data.draw(st.integers(1, 3))
        parts[name] = np.zeros(shape, "int64")
    bad = data.draw(st.sampled_from("abc"))
    place = [data.draw(st.integers(0, size - 1)) for size in parts[bad].shape]
    parts[bad][tuple(place)] = 9
    ids = (np.concatenate if kind == "concat" else np.stack)(list(parts.values()), axis)
    tensors = [Tensor(name, "input", op_of("feed"), dtype="int64") for name in parts]
    joined = Tensor("ids", "activation", op_of(kind, {"axis": axis}), tuple(parts), dtype="int64")
    computed = {name: Tapped(None, "int64", part.shape) for name, part in parts.items()}
    inputs = (operand("table", 5, 2), Operand("ids", ids.shape, "int64", ids))
    call = OpCall(op_of("lookup_table_v2", slots=["W", "Ids"]), inputs)
    message = explain(Crash("", Graph([*tensors, joined]), call, computed), 0).message
    assert f"Id 9 at position {place} of {bad} is" in message


HINT = "\n  [Hint: Expected a[0] == b[0], but received a[0]:2 != b[0]:3.]"
STACK = 'File "a.py", line 3, in <module>\n      raise ValueError("ValueError: no")\n'


@pytest.mark.parametrize(
    "error",
    [
        f"\n----\nC++ Call Stacks:\n----\n0 paddle::x\n{STACK}\n------\nError Message Summary:\n"
        f"------\nInvalidArgumentError: Sizes [2] and\n [3] differ.{HINT} at (/p/op.h:63)\n"
        "  [operator < concat > error]",
        f"In user code:\n\n    {STACK}\n    InvalidArgumentError: Sizes [2] and [3] differ.{HINT} "
        "(at /p/op.h:63)\n  [operator < pd_kernel.phi_kernel > error]",
        f"(InvalidArgument) Sizes [2] and [3] differ.{HINT} (at /p/op.h:63)\n",
        "ValueError: (InvalidArgument) Sizes [2] and [3] differ. (at /p/op.h:63)",
        "Sizes [2] and [3] differ.",
    ],
)
def test_summary_of_each_versions_error(error):
    assert paddle_summary(error) == "Sizes [2] and [3] differ."


def test_an_error_on_an_accelerator_is_traced_to_the_labels():
    def explained(span):
        inputs = (operand("scores", 4, 3), Operand("labels", (4,), "int64", span=span))
        call = OpCall(op_of("cross_entropy", {"axis": -1}, ["input", "label"]), inputs)
        incident = Incident("OSError", "CUDA error(719)", "Paddle", fault="device")
        return explain(Crash("", Graph(), call, incident=incident), 0).message

    assert "Label 3 in labels is out of range: the scores have 3 classes" in explained((0, 3))
    assert "CUDA_LAUNCH_BLOCKING=1" in explained((0, 2))
