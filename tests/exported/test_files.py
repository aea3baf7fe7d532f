"""fetch and shapes from the files alone."""

import os
import re
import warnings

import numpy as np
import pytest
from exported import exports
from exported.exports import X, assert_close, first, loop_feed

import featscope


def test_fetch_gives_what_paddle_computed_before_the_export(net):
    recording = featscope.fetch(net.graph, X.astype("float64"))
    assert not recording.skipped
    for op, expected in net.expected.items():
        assert_close(first(recording, op).last.values, expected, op)


def test_the_path_may_be_the_folder_the_prefix_or_either_file(copy, monkeypatch):
    folder = copy.graph.parent
    (folder / "config.json").write_text('{"labels": 4}')
    monkeypatch.chdir(folder)
    for path in (folder, str(folder / "model"), copy.weights, "model", "."):
        found = featscope.fetch(path, X[0], select="op:softmax")
        assert_close(found[found.names[0]].last.values, copy.expected["softmax"][:1])


def test_shapes_needs_no_weights(copy):
    copy.weights.unlink()
    shapes = featscope.shapes(copy.graph, (5, 3, 20, 30))
    assert {(5, 16, 18, 28), (5, 16, 9, 14), (5, 4)} <= {*shapes.values()}


def test_gradients_come_from_the_files_too(net):
    output = first(featscope.fetch(net.graph, X), "softmax").name
    gradient = featscope.fetch(net.graph, X, grads=(output, 1))["x"].grad.last.values
    step = 1e-3 * gradient / np.abs(gradient).max()
    up, down = (
        featscope.fetch(net.graph, X + s, output)[output].last.values for s in (step, -step)
    )
    assert (up - down)[:, 1].sum() / 2 == pytest.approx((gradient * step).sum(), rel=0.05)


def state_of(paddle):
    framework = paddle.base.framework
    flags = ["FLAGS_enable_pir_api", "FLAGS_enable_pir_in_executor"]
    return (
        paddle.in_dynamic_mode(),
        paddle.is_grad_enabled(),
        framework._dygraph_tracer(),
        framework.in_pir_mode(),
        paddle.get_flags(flags),
        paddle.float32,
        paddle.static.Program,
        paddle.static.default_main_program(),
        str(paddle.static.default_main_program()),
        str(paddle.static.default_startup_program()),
        paddle.static.global_scope(),
        paddle.static.global_scope().find_var("conv2d_0.w_0") is None,
        paddle.base.unique_name.generator,
        dict(paddle.base.unique_name.generator.ids),
        re.sub("0x[0-9a-f]+", "", str(paddle.get_rng_state()[0])),
    )


@pytest.mark.parametrize("mode", ["dygraph", "json", "pdmodel"])
def test_the_users_state_is_left_as_it_was(net, mode):
    import paddle

    with paddle.no_grad() if mode == "dygraph" else exports.building(mode):
        before = state_of(paddle)
        recording = featscope.fetch(net.graph, X)
        featscope.shapes(net.graph, X)
        with pytest.raises(featscope.FeatscopeError, match="Axis 1 must be 3"):
            featscope.fetch(net.graph, X[:, :2])
        assert state_of(paddle) == before
    assert_close(first(recording, "softmax").last.values, net.expected["softmax"])


def test_a_watch_does_not_see_a_fetch(net):
    with pytest.warns(UserWarning, match="empty"), featscope.watch() as outer:
        featscope.fetch(net.graph, X)
    assert outer.names == []


def test_a_loop_gives_every_pass(loop):
    recording = featscope.fetch(loop.graph, loop_feed(3, 1, 2))
    shapes = [one.shape for one in first(recording, "expand").last.iterations]
    assert shapes == [(3, 2), (1, 2), (2, 2)]


def test_only_what_the_given_inputs_reach_is_recorded(loop):
    recording = featscope.fetch(loop.graph, {"rows": np.ones((3, 2))})
    assert first(recording, "matmul").last.shape == (3, 2)
    assert any("repeats" in reason for reason in recording.skipped.values())


@pytest.mark.parametrize("select", [None, "rows"])
def test_a_negative_size_in_a_loop_is_a_failure(loop, select):
    with pytest.raises(ValueError) as raised:
        featscope.fetch(loop.graph, loop_feed(3, 1, -2), select)
    failure = raised.value.recording.failure
    assert (failure.op.replace("_v2", ""), failure.iteration) == ("expand", 2)
    assert "[-2, 2]" in failure.message and "input repeats" in failure.message


def test_an_image_too_small_for_a_window_is_explained(net):
    with pytest.raises(featscope.FeatscopeError, match="conv2d"):
        featscope.shapes(net.graph, (1, 3, 1, 10))
    with pytest.raises(Exception) as raised:
        featscope.fetch(net.graph, X[:, :, :1, :1])
    assert raised.value.recording.failure.op == "conv2d"


@pytest.mark.paddle(2, 3)
def test_the_call_stack_in_the_file_names_the_line_even_from_windows(tmp_path):
    from paddle.base.proto import framework_pb2

    model = exports.export(exports.loop, tmp_path, "pdmodel")
    program = framework_pb2.ProgramDesc.FromString(model.graph.read_bytes())
    expand = next(op for op in program.blocks[1].ops if op.type == "expand_v2")
    stack = next((attr for attr in expand.attrs if attr.name == "op_callstack"), None)
    stack = stack or expand.attrs.add(name="op_callstack", type=framework_pb2.STRINGS)
    stack.strings[:] = [
        r'  File "D:\检测\export.py", line 9, in <module>',
        "    main()",
        r'  File "D:\检测\head.py", line 77, in forward',
        "    sizes = paddle.expand(size, target)",
        r'  File "C:\Python38\lib\site-packages\paddle\tensor\manipulation.py", line 5, in expand',
        "    helper.append_op(",
    ]
    model.graph.write_bytes(program.SerializeToString())
    with pytest.raises(ValueError) as raised:
        featscope.fetch(tmp_path, loop_feed(-2))
    assert raised.value.recording.failure.source == "head.py:77"


@pytest.mark.paddle(2, 3)
def test_what_jit_save_writes_equals_the_layer(tmp_path):
    import paddle

    layer = paddle.nn.Sequential(paddle.nn.Conv2D(3, 4, 3), paddle.nn.BatchNorm2D(4))
    layer(paddle.to_tensor(X))  # Moves the batch norm's statistics off their defaults.
    layer.eval()
    expected = layer(paddle.to_tensor(X)).numpy()
    paddle.jit.save(layer, str(tmp_path / "net"), [paddle.static.InputSpec([None, 3, 8, 10])])
    assert_close(first(featscope.fetch(tmp_path, X), "batch_norm").last.values, expected)


@pytest.mark.paddle(2, 3)
def test_gradients_pass_through_ops_that_the_export_clipped(tmp_path):
    import paddle

    nn = paddle.nn
    layer = nn.Sequential(nn.Conv2D(3, 4, 3), nn.InstanceNorm2D(4), nn.Flatten(), nn.Linear(192, 2))
    paddle.jit.save(layer, str(tmp_path / "net"), [paddle.static.InputSpec([None, 3, 8, 10])])
    x = paddle.to_tensor(X, stop_gradient=False)
    layer(x)[:, 1].sum().backward()
    names = featscope.fetch(tmp_path, X).names
    recording = featscope.fetch(tmp_path, X, grads=(names[-1], 1))
    assert_close(recording[names[0]].grad.last.values, x.grad.numpy())
    assert not any("XShape" in name or "Saved" in name for name in recording.names)


@pytest.mark.paddle(2, 3)
def test_a_head_of_einsum_and_argmax(tmp_path):
    import paddle

    class Head(paddle.nn.Layer):
        def forward(self, x):
            return paddle.argmax(paddle.einsum("bchw,bdhw->bcd", x, -x), -1)

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "no variable in your model")
        paddle.jit.save(Head(), str(tmp_path / "head"), [paddle.static.InputSpec([None, 3, 8, 10])])
    expected = np.einsum("bchw,bdhw->bcd", X, -X).argmax(-1)
    np.testing.assert_array_equal(first(featscope.fetch(tmp_path, X), "arg").last.values, expected)


@pytest.mark.paddle(1)
@pytest.mark.parametrize("weights", [None, "__params__"])
def test_what_paddle_1_writes(tmp_path, weights):
    from paddle import fluid

    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup), fluid.scope_guard(fluid.Scope()):
        conv = fluid.layers.conv2d(fluid.data("x", [None, 3, 8, 10]), 4, 3, act="relu")
        output = fluid.layers.fc(conv, 2)
        executor = fluid.Executor(fluid.CPUPlace())
        executor.run(startup)
        (expected,) = executor.run(main, {"x": X}, [conv])
        folder = str(tmp_path)
        fluid.io.save_inference_model(folder, ["x"], [output], executor, main, None, weights)
    for name in ("", *os.listdir(folder)):
        assert_close(featscope.fetch(tmp_path / name, X)[conv.name].last.values, expected)

    config = fluid.core.AnalysisConfig(f"{folder}/__model__", f"{folder}/{weights}")
    predictor = fluid.core.create_paddle_predictor(config if weights else type(config)(folder))
    with pytest.raises(featscope.FeatscopeError, match=r"featscope.fetch\(path, inputs\)"):
        featscope.watch(predictor)
