"""Small models, exported by the Paddle under test, and Predictors for them."""

from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

#: Each format, on the versions that write it.
FORMATS = [
    pytest.param("json", marks=pytest.mark.paddle(3)),
    pytest.param("pdmodel", marks=pytest.mark.paddle(2, 3)),
]
X = np.random.default_rng(0).standard_normal((2, 3, 8, 10)).astype("float32")


class Model(NamedTuple):
    graph: Path
    weights: Path
    #: What Paddle's own executor gave for X before the export, by op.
    expected: dict


@contextmanager
def building(form):
    import paddle

    was_dynamic = paddle.in_dynamic_mode()
    with ExitStack() as stack:
        if was_dynamic:
            paddle.enable_static()
            stack.callback(paddle.disable_static)
        if form == "pdmodel" and paddle.__version__.startswith("3"):
            stack.enter_context(paddle.pir_utils.OldIrGuard())
        static = paddle.static
        stack.enter_context(static.program_guard(static.Program(), static.Program()))
        stack.enter_context(static.scope_guard(static.Scope()))
        stack.enter_context(paddle.utils.unique_name.guard())
        yield paddle


def export(build, folder, form):
    """`build` returns the inputs, the outputs, and the tensors to keep for X."""
    with building(form) as paddle:
        inputs, outputs, kept = build(paddle)
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(paddle.static.default_startup_program())
        values = executor.run(feed={"x": X}, fetch_list=list(kept.values())) if kept else []
        paddle.static.save_inference_model(str(folder / "model"), inputs, outputs, executor)
    return Model(folder / f"model.{form}", folder / "model.pdiparams", dict(zip(kept, values)))


def net(paddle):
    """Two blocks for a Predictor to fuse, with a batch norm that is far from the identity."""
    nn, random = paddle.nn, np.random.default_rng(1)

    def weight(*shape, low=-0.4, high=0.4):
        values = random.uniform(low, high, shape).astype("float32")
        return paddle.ParamAttr(initializer=nn.initializer.Assign(values))

    norm = nn.BatchNorm2D(16, weight_attr=weight(16, low=2, high=3), bias_attr=weight(16))
    norm.eval()
    x = paddle.static.data("x", [None, 3, None, None])
    conv = nn.Conv2D(3, 16, 3, weight_attr=weight(16, 3, 3, 3), bias_attr=False)(x)
    relu = nn.functional.relu(norm(conv))
    second = nn.Conv2D(16, 16, 3, padding=1, weight_attr=weight(16, 16, 3, 3), bias_attr=False)
    pool = nn.functional.max_pool2d(nn.functional.relu(second(relu) + relu), 2)
    head = nn.Linear(16, 4, weight_attr=weight(16, 4, low=-0.05, high=0.05), bias_attr=weight(4))
    softmax = nn.functional.softmax(head(pool.mean([2, 3])))
    return [x], [softmax], {"conv2d": conv, "relu": relu, "pool2d": pool, "softmax": softmax}


def loop(paddle):
    """Averages each row of `rows`, repeated as often as `repeats` says."""
    rows = paddle.static.data("rows", [None, 2])
    repeats = paddle.static.data("repeats", [None], "int32")
    scaled = paddle.nn.Linear(2, 2)(rows)

    def body(index, total):
        shape = paddle.concat([paddle.gather(repeats, index), paddle.full([1], 2, "int32")])
        return index + 1, total + paddle.expand(paddle.gather(scaled, index), shape).mean()

    count = paddle.shape(rows)[0].astype("int32")
    start = [paddle.zeros([1], "int32"), paddle.zeros([1])]
    _, total = paddle.static.nn.while_loop(lambda index, _: index < count, body, start)
    return [rows, repeats], [total], {}


def loop_feed(*repeats):
    rows = np.arange(2 * len(repeats), dtype="float32").reshape(-1, 2) + 1
    return {"rows": rows, "repeats": np.array(repeats, "int32")}


def config_of(graph, *, onednn=True, optimise=True):
    from paddle import inference

    if graph.name == "__model__":
        config = inference.Config(str(graph.parent))
    else:
        config = inference.Config(str(graph), str(graph.with_suffix(".pdiparams")))
    config.disable_glog_info()
    config.switch_ir_optim(optimise)
    if onednn:
        config.enable_mkldnn()
    else:
        config.disable_mkldnn()
    return config


def predictor_of(graph, **options):
    from paddle import inference

    return inference.create_predictor(config_of(graph, **options))


def predict(predictor, feed):
    feed = feed if isinstance(feed, dict) else {predictor.get_input_names()[0]: feed}
    for name, array in feed.items():
        predictor.get_input_handle(name).copy_from_cpu(array)
    predictor.run()
    return [predictor.get_output_handle(n).copy_to_cpu() for n in predictor.get_output_names()]


def first(recording, op):
    return next(recording[name] for name in recording.names if recording[name].op.startswith(op))


def assert_close(found, expected, name=""):
    scale = np.abs(expected.astype(float)).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-4 * scale + 1e-7, err_msg=name)


def assert_agrees(recording, reference, step=None):
    """Each tensor has the reference's values under the same name, or is listed as skipped."""
    for name in recording.names:
        snapshot = recording[name].last if step is None else recording[name].at(step)
        assert_close(snapshot.values, reference[name].last.values, name)
    assert {*recording.names, *recording.skipped} >= {*reference.names}
