"""After the first steps, leaf layers take a quicker way. It must record the same."""

from collections import Counter

import numpy as np
import pytest
from dygraph.building import assert_holds, layer, line_of
from hypothesis import given
from hypothesis import strategies as st

import featscope
from featscope._recording import origin

pytestmark = pytest.mark.paddle(2, 3)

WARM_UP = 3


@given(
    st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4), min_size=1, max_size=3),
    st.lists(st.integers(0, 2), min_size=4, max_size=9),
    st.sampled_from([None, ["a*", "c*"]]),
)
def test_layers_in_a_changing_order(routes, choices, select):
    import paddle

    def forward(self, x, route):
        calls, outputs = Counter(), {}
        for key in route:
            calls[key] += 1
            x = getattr(self, key)(x)
            outputs[key if calls[key] == 1 else f"{key}#{calls[key]}"] = x.numpy()
        expected.append(outputs)
        return x * 2

    nn, expected = paddle.nn, []
    net = layer(forward, a=nn.Linear(3, 3), b=nn.Linear(3, 3), c=nn.Tanh())
    with featscope.watch(net, select) as rec, paddle.no_grad():
        for route in ["abc"] * WARM_UP + [routes[one % len(routes)] for one in choices]:
            net(paddle.randn([2, 3]), route)
    names = {name for outputs in expected for name in outputs if not (select and name[0] == "b")}
    assert set(rec.names) - {"input[x]", "output"} == names
    for name in names:
        steps = [step for step, outputs in enumerate(expected) if name in outputs]
        assert rec[name].steps == steps
        for step in steps:
            assert_holds(rec[name], expected[step][name], step)


def test_a_new_line_and_a_new_input_reach_the_graph(paddle, nn):
    def forward(self, x, way):
        y = self.first(x)
        if way == "line":
            return self.second(y) + 1
        return self.second(x if way == "input" else y) + 2

    net = layer(forward, first=nn.Linear(3, 3), second=nn.Linear(3, 3))
    with featscope.watch(net) as rec, paddle.no_grad():
        for way in [None] * 2 * WARM_UP + ["input"]:
            net(paddle.randn([2, 3]), way)
        assert {"first", "input[x]"} <= set(origin(rec["second"]).tensor.inputs)
        for way, text in [("line", "+ 1"), (None, "+ 2")] * 2:
            for _ in range(WARM_UP):
                net(paddle.randn([2, 3]), way)
            assert rec["second"].source == line_of(forward, text)


def test_a_layer_that_is_replaced_keeps_its_path(paddle, nn):
    net, x = layer(lambda self, x: self.fc(x) + 1, fc=nn.Linear(3, 3)), paddle.randn([2, 3])
    with featscope.watch(net) as rec, paddle.no_grad():
        for step in range(3 * WARM_UP):
            if step == 2 * WARM_UP:
                net.fc = nn.Linear(3, 5)
            net(x)
    assert_holds(rec["fc"], net.fc(x))
    assert rec["fc"].steps == list(range(3 * WARM_UP))


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.transpose([1, 0]),
        lambda x: x[1:],
        lambda x: x[:, ::2],
        lambda x: x[1, 1],
        lambda x: x[:0],
        lambda x: (10 * x).astype("int32"),
        lambda x: x.astype("float16"),
        lambda x: x.astype("float64"),
        lambda x: x.tile([1, 2000]),
    ],
    ids=["transposed", "offset", "strided", "scalar", "empty", "int32", "half", "double", "large"],
)
def test_any_output_that_is_overwritten_afterwards(paddle, nn, make):
    def forward(self, x):
        y = self.leaf(make(x))
        expected.append(y.numpy())
        y.zero_()
        return x + 1

    net, expected = layer(forward, leaf=nn.Identity()), []
    with featscope.watch(net, samples=None) as rec, paddle.no_grad():
        for _ in range(2 * WARM_UP):
            net(paddle.randn([3, 4]))
    for step, values in enumerate(expected):
        assert_holds(rec["leaf"], values, step)
        assert rec["leaf"].at(step).dtype == np.dtype(values.dtype).name
