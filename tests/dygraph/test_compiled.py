"""paddle.jit.to_static."""

from contextlib import nullcontext

import numpy as np
import pytest
from dygraph.building import assert_holds, layer, line_of, mlp

import featscope

pytestmark = pytest.mark.paddle(2, 3)


def forward(self, x):
    hidden = self.drop(self.norm(self.fc(x)))
    return self.head(hidden + x)


@pytest.fixture
def build(paddle, nn):
    def build():
        paddle.seed(3)
        return layer(
            forward, fc=nn.Linear(4, 4), norm=nn.BatchNorm1D(4), drop=nn.Dropout(), head=mlp()
        )

    return build


@pytest.mark.parametrize("full_graph", [True, False])
def test_to_static_is_captured_and_stays_bit_identical(paddle, build, full_graph):
    def train(watch):
        net = paddle.jit.to_static(build(), full_graph=full_graph)
        optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
        with watch() as rec:
            for _ in range(3):
                x = paddle.randn([4, 4])
                first = x.numpy() @ net.fc.weight.numpy() + net.fc.bias.numpy()
                y = net(x)
                y.square().mean().backward()
                optimizer.step()
                gradient = net.fc.weight.grad.numpy()
                optimizer.clear_grad()
        return [one.numpy().tobytes() for one in (y, *net.parameters())], (rec, first, y, gradient)

    plain, _ = train(nullcontext)
    watched, (rec, first, y, gradient) = train(
        lambda: featscope.watch(every=2, grads=True, params=True)
    )
    assert watched == plain
    assert rec["fc"].steps == rec["head.fc2"].steps == rec["loss"].steps == [0, 2]
    np.testing.assert_allclose(rec["fc"].last.values, first, atol=1e-5)
    assert_holds(rec["output"], y)
    assert_holds(rec["fc.weight@GRAD"], gradient)
    assert rec["output"].inputs == ["head.fc2"]
    assert "enable_to_static(False)" in rec.skipped["fc@GRAD"]
    assert rec.findings == []


def test_a_compiled_part_a_late_watch_and_fetch(paddle, nn, build):
    net = nn.Sequential(
        ("body", paddle.jit.to_static(build(), full_graph=True)), ("last", nn.Tanh())
    )
    net.eval()
    x = paddle.randn([2, 4])
    net(x)
    with featscope.watch(net) as rec:
        net(x)
    fetched = featscope.fetch(net, x, grads=("output", 0))
    assert_holds(rec["body.head.act"], fetched["body.head.act"].last.values)
    assert rec["last"].inputs == ["body.head.fc2"]
    assert fetched["body.fc"].grad.last.std > 0


def test_python_that_disagrees_with_its_program_is_not_shown(paddle, nn):
    def forward(self, x):
        return self.fc(x * self.gain)

    net = paddle.jit.to_static(layer(forward, fc=nn.Linear(2, 2), gain=1.0), full_graph=True)
    net(paddle.ones([1, 2]))
    net.gain = 5.0  # The program has the old number in it.
    with featscope.watch(net) as rec:
        y = net(paddle.ones([1, 2]))
    assert rec.names == ["input[x]", "output"]
    assert "other results" in rec.skipped["fc"]
    assert_holds(rec["output"], y)


@pytest.mark.parametrize("every", [1, 9])
def test_a_failure_inside_a_compiled_function(paddle, build, every):
    net = paddle.jit.to_static(build(), full_graph=True)
    with featscope.watch(net, every=every) as rec:
        net(paddle.ones([2, 4]))
        with pytest.raises(ValueError):
            net(paddle.ones([2, 5]))
    assert (rec.failure.step, rec.failure.source) == (1, line_of(forward, "self.fc"))
    assert rec.failure.shapes[:2] == [(2, 5), (4, 4)]


def test_a_compiled_function_around_the_model_says_what_to_do(paddle):
    net = mlp()

    def run(net, x):
        return net(x)

    with pytest.warns(UserWarning, match="enable_to_static"), featscope.watch():
        paddle.jit.to_static(run, full_graph=True)(net, paddle.ones([1, 4]))
    paddle.jit.enable_to_static(False)
    try:
        with featscope.watch() as rec:
            paddle.jit.to_static(run, full_graph=True)(net, paddle.ones([1, 4]))
    finally:
        paddle.jit.enable_to_static(True)
    assert "fc1" in rec.names


def test_saving_under_a_watch_is_no_step(paddle, tmp_path):
    net, x, path = mlp(), paddle.randn([2, 4]), str(tmp_path / "model")
    with featscope.watch(net) as rec:
        net(x)
        paddle.jit.save(net, path, [paddle.static.InputSpec([None, 4])])
    assert (rec.steps, rec.failure) == ([0], None)
