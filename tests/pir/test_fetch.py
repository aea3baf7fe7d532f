"""`fetch` and `shapes` on a program."""

import numpy as np
import pytest

import featscope

pytestmark = pytest.mark.paddle(3)

X = np.random.RandomState(0).randn(4, 3).astype("float32")
Y = np.array([[0], [1], [1], [0]])


@pytest.fixture
def classifier(paddle):
    linear = paddle.nn.Linear(3, 2, bias_attr=False)
    logits = linear(paddle.static.data("x", [None, 3]))
    labels = paddle.static.data("y", [None, 1], "int64")
    return linear, logits, paddle.nn.functional.cross_entropy(logits, labels)


def test_partial_inputs_give_what_they_reach(paddle, start, classifier):
    paddle.optimizer.SGD(0.1).minimize(classifier[2])
    start()
    rec = featscope.fetch(paddle.static.default_main_program(), {"x": X})
    assert rec.names == ["x", "matmul_0"]
    assert 'the input "y"' in rec.skipped["mean_0"]
    with pytest.raises(featscope.FeatscopeError, match='the input "y"'):
        featscope.fetch(paddle.static.default_main_program(), {"x": X}, grads=True)


def test_names_hold_when_earlier_ops_are_cut_away(paddle):
    paddle.static.data("a", [None, 3]) * 2
    paddle.static.data("b", [None, 3]) * 3
    rec = featscope.fetch(paddle.static.default_main_program(), {"b": X})
    np.testing.assert_array_equal(rec["scale_1"].last.values, X * 3)


@pytest.mark.parametrize("trains", [False, True])
def test_grads_true_finds_the_loss(paddle, start, classifier, trains):
    linear, logits, loss = classifier
    if trains:
        paddle.optimizer.Adam(0.1).minimize(loss)
        logits.max()
    start()
    rec = featscope.fetch(paddle.static.default_main_program(), [X, Y], grads=True)
    weight = np.array(paddle.static.global_scope().find_var(linear.weight.name).get_tensor())
    chances = np.exp(X @ weight) / np.exp(X @ weight).sum(1, keepdims=True)
    expected = (chances - np.eye(2)[Y[:, 0]]) / 4
    np.testing.assert_allclose(rec[logits].grad.last.values, expected, atol=1e-6)
    np.testing.assert_allclose(rec["x"].grad.last.values, expected @ weight.T, atol=1e-6)


def test_gradients_pass_frozen_layers_in_eval_mode_but_not_a_stop_gradient(paddle, start):
    x = paddle.static.data("x", [None, 3])
    frozen = paddle.nn.Sequential(paddle.nn.BatchNorm1D(3), paddle.nn.Dropout(0.5))
    frozen.eval()
    for parameter in frozen.parameters():
        parameter.stop_gradient = True
    stopped = x * paddle.create_parameter([3], "float32")
    stopped.stop_gradient = True
    output = frozen(x) * 2 + stopped
    start()
    rec = featscope.fetch(paddle.static.default_main_program(), X, grads=(output, -1))
    np.testing.assert_allclose(rec["x"].grad.last.values, [[0, 0, 2]] * 4, rtol=1e-4)


@pytest.mark.parametrize(
    ("grads", "message"),
    [
        (True, "has none"),
        (("tanh_1", 0), "Closest: tanh_0"),
        (("tanh_0", 3), "from 0 to 2"),
        (("argmax_0", 0), "float tensor with an axis 1"),
    ],
)
def test_what_cannot_be_differentiated(paddle, grads, message):
    paddle.tanh(paddle.static.data("x", [None, 3])).argmax(1)
    with pytest.raises(featscope.FeatscopeError, match=message):
        featscope.fetch(paddle.static.default_main_program(), X, grads=grads)


def test_a_forgotten_startup_program(paddle, classifier):
    with pytest.raises(featscope.FeatscopeError, match=r"linear_0\.w_0.*startup program"):
        featscope.fetch(paddle.static.default_main_program(), [X, Y])


def test_fetch_from_dygraph_mode_keeps_that_mode(paddle):
    paddle.static.data("x", [None, 3]) * 2
    program = paddle.static.default_main_program()
    with paddle.base.dygraph.guard(), paddle.no_grad():
        rec = featscope.fetch(program, X, grads=("scale_0", 0))
        assert paddle.in_dynamic_mode()
        assert not paddle.is_grad_enabled()
    assert rec["x"].grad.last.values[0].tolist() == [2, 0, 0]


def test_shapes_equal_those_of_a_run(paddle, start):
    functional = paddle.nn.functional
    x = paddle.static.data("x", [None, 2, None, None])
    small = functional.avg_pool2d(paddle.nn.Conv2D(2, 4, 3, stride=2)(x), 2, ceil_mode=True)
    large = functional.interpolate(small, size=paddle.shape(x)[2:])
    joined = paddle.concat([large, x], 1)[:, 1:, ::2].tile([1, 2, 1, 1])
    rows = joined.reshape([paddle.shape(x)[0], 5, -1]).transpose([0, 2, 1])
    paddle.split(rows, [2, 3], 2)[1].std(1)
    functional.interpolate(small, scale_factor=2, mode="bilinear")
    program = paddle.static.default_main_program()
    shapes = featscope.shapes(program, {"x": (3, 2, 11, 14)})
    start()
    rec = featscope.fetch(program, np.ones((3, 2, 11, 14), "float32"))
    assert {n: shapes[n] for n in rec.names} == {n: rec[n].last.shape for n in rec.names}


@pytest.mark.parametrize("height", [8, 15, 16, 17])
def test_shapes_explain_a_window_that_does_not_fit(paddle, height):
    image = paddle.static.data("image", [None, 1, None, None])
    pooled = paddle.nn.functional.max_pool2d(paddle.nn.Conv2D(1, 4, 3)(image), 2)
    paddle.nn.Conv2D(4, 4, [8, 1])(pooled).flatten(1)
    with pytest.raises(featscope.FeatscopeError, match="smallest input height that works is 18"):
        featscope.shapes(paddle.static.default_main_program(), {"image": (2, 1, height, 32)})


def test_shapes_explain_inputs_that_disagree(paddle):
    paddle.concat([paddle.static.data(name, [None, None]) for name in "ab"], 1)
    with pytest.raises(featscope.FeatscopeError, match="axis 0"):
        featscope.shapes(paddle.static.default_main_program(), {"a": (2, 3), "b": (5, 3)})


def test_an_lstm_needs_no_value_for_its_workspace(paddle, start, tmp_path):
    class Tagger(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.lstm = paddle.nn.LSTM(4, 5)

        def forward(self, x):
            return self.lstm(x)[0]

    x = np.random.RandomState(0).randn(2, 3, 4).astype("float32")
    output = Tagger()(paddle.static.data("x", [None, 3, 4]))
    (expected,) = start().run(feed={"x": x}, fetch_list=[output])
    rec = featscope.fetch(paddle.static.default_main_program(), x)
    np.testing.assert_array_equal(rec[output].last.values, expected)

    with paddle.base.dygraph.guard():
        model = Tagger()
        model.eval()
        paddle.jit.save(model, str(tmp_path / "m"), [paddle.static.InputSpec([None, 3, 4])])
        rec = featscope.fetch(tmp_path / "m", x)
        for name, state in zip(("rnn_0:1", "rnn_0:2"), model.lstm(paddle.to_tensor(x))[1]):
            np.testing.assert_allclose(rec[name].last.values, state.numpy(), atol=1e-6)
    assert not rec.skipped


def test_shapes_do_not_blame_a_branch_that_is_not_taken(paddle):
    x = paddle.static.data("x", [1, 1, None, None])
    pool = paddle.nn.functional.avg_pool2d
    paddle.static.nn.cond(paddle.shape(x)[2] > 6, lambda: pool(x, 7, 1).mean(), x.mean)
    assert featscope.shapes(paddle.static.default_main_program(), (1, 1, 4, 4))["if_0"] == ()


@pytest.mark.parametrize("function", ["argmax", "argmin"])
def test_shapes_of_ops_whose_builders_take_other_arguments(paddle, function):
    x, pick = paddle.static.data("x", [None, None, 4]), getattr(paddle, function)
    pick(x, -1), pick(x, 1, keepdim=True, dtype="int32"), pick(x)
    shapes = featscope.shapes(paddle.static.default_main_program(), (2, 3, 4))
    assert [shapes[f"{function}_{n}"] for n in range(3)] == [(2, 3), (2, 1, 4), ()]


def test_gradients_pass_through_complex_tensors(paddle):
    x = np.float32([[1, -2, 3, 0.5]])
    doubled = paddle.static.data("x", [None, 4]) * 2
    (paddle.fft.fft(doubled).abs() ** 2).sum()
    rec = featscope.fetch(paddle.static.default_main_program(), x, grads=True)
    # By Parseval's theorem the sum is 4 times that of the squares.
    np.testing.assert_allclose(rec[doubled].grad.last.values, 16 * x, rtol=1e-4)
