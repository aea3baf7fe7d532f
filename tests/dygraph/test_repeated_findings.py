"""A fault is one finding, however often an iteration calls the model."""

import numpy as np
import pytest
from dygraph.building import layer

import featscope

pytestmark = pytest.mark.paddle(2, 3)


def linear(paddle, weight=1.0, bias=0.0):
    made = paddle.nn.Linear(16, 16)
    made.weight.set_value(made.weight * weight)
    made.bias.set_value(np.full(16, bias, "float32"))
    return made


def findings(paddle, net, calls, data=None):
    optimizer = paddle.optimizer.SGD(1e-4, parameters=net.parameters())
    with featscope.watch() as rec:
        for _ in range(4):
            batches = [data() if data else paddle.randn([32, 16]) for _ in range(calls)]
            sum((net(batch) - 1).square().mean() for batch in batches).backward()
            optimizer.step()
            optimizer.clear_grad()
    return [(finding.rule, finding.tensor) for finding in rec.findings]


@pytest.mark.parametrize("calls", [1, 5])
@pytest.mark.parametrize("as_layer", [True, False])
@pytest.mark.parametrize(
    ("rule", "activation", "fault"),
    [("dead-channels", "ReLU", {"bias": -50.0}), ("saturated", "Sigmoid", {"weight": 300.0})],
)
def test_a_faulty_layer_is_reported_at_its_first_call(
    paddle, calls, as_layer, rule, activation, fault
):
    paddle.seed(0)
    nn = paddle.nn
    act = getattr(nn, activation)() if as_layer else getattr(nn.functional, activation.lower())
    parts = {"fc": linear(paddle, **fault), "act": act, "head": linear(paddle)}
    net = layer(lambda self, x: self.head(self.act(self.fc(x))), **parts)
    assert findings(paddle, net, calls) == [(rule, "act" if as_layer else "fc")]


def test_raw_pixels_are_reported_once(paddle):
    paddle.seed(0)
    net = layer(lambda self, x: self.fc(x), fc=linear(paddle, weight=0.001))
    found = findings(paddle, net, 3, lambda: paddle.rand([32, 16]) * 255)
    assert [one for one in found if one[0] == "input-range"] == [("input-range", "input[x]")]


@pytest.mark.parametrize("as_layer", [True, False])
def test_one_relu_behind_two_faulty_layers_is_two_findings(paddle, as_layer):
    def forward(self, x):
        return self.head(sum(self.act(branch(x)) for branch in self.branches))

    paddle.seed(0)
    branches = paddle.nn.LayerList([linear(paddle, bias=bias) for bias in (-50.0, 0.0, -50.0)])
    act = paddle.nn.ReLU() if as_layer else paddle.nn.functional.relu
    net = layer(forward, branches=branches, act=act, head=linear(paddle))
    names = ["act", "act#3"] if as_layer else ["branches.0", "branches.2"]
    assert findings(paddle, net, 2) == [("dead-channels", name) for name in names]
