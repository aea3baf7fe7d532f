"""Tensors inside loops and branches."""

import numpy as np
import pytest

import featscope

pytestmark = pytest.mark.paddle(3)

X = np.array([[1, -2], [3, 0.5]], "float32")


def repeat(paddle, count, body, state):
    start = [paddle.zeros([1], "int64"), state]
    return paddle.static.nn.while_loop(
        lambda i, _: i < count, lambda i, s: (i + 1, body(s)), start
    )[1]


def passes(snapshot):
    return [each.values for each in snapshot.iterations]


def test_every_pass_of_nested_loops_in_order(paddle, start):
    x, count = paddle.static.data("x", [None, 2]), paddle.static.data("count", [1], "int64")
    inside = {}

    def inner(state):
        inside.update(argument=state, doubled=state * 2)
        return inside["doubled"]

    result = repeat(paddle, count, lambda state: repeat(paddle, 2, inner, state), x * 1)
    executor = start()
    with featscope.watch() as rec:
        for passes_wanted in (3, 0, 1):
            (got,) = executor.run(feed={"x": X, "count": [passes_wanted]}, fetch_list=[result])
            np.testing.assert_array_equal(got, X * 4**passes_wanted)
    doubled = rec[inside["doubled"]]
    assert doubled.steps == [0, 2]
    np.testing.assert_array_equal(passes(doubled.at(0)), [X * 2**n for n in range(1, 7)])
    np.testing.assert_array_equal(passes(doubled.at(2)), [X * 2, X * 4])
    np.testing.assert_array_equal(passes(rec[inside["argument"]].last), [X, X * 2])
    np.testing.assert_array_equal(doubled.last.values, X * 4)
    (after,) = executor.run(feed={"x": X, "count": [1]}, fetch_list=[result])
    np.testing.assert_array_equal(after, X * 4)


def test_shapes_that_grow(paddle, start):
    x = paddle.static.data("x", [None, None])
    repeat(paddle, 3, lambda state: paddle.concat([state, state], 1), x * 1)
    with featscope.watch() as rec:
        start().run(feed={"x": X})
    assert [each.shape for each in rec["concat_0"].last.iterations] == [(2, 4), (2, 8), (2, 16)]
    shapes = featscope.shapes(paddle.static.default_main_program(), {"x": (2, 2)})
    assert shapes["concat_0"][0] == 2
    assert shapes["concat_0"][1] not in (2, 4)


def test_what_never_ran_is_listed_with_the_reason(paddle, start):
    x = paddle.static.data("x", [None, 2])
    paddle.static.nn.cond(x.sum() > 0, lambda: paddle.exp(x), lambda: paddle.sin(x))
    repeat(paddle, 0, paddle.tanh, x * 1)
    with featscope.watch() as rec:
        start().run(feed={"x": X})
    np.testing.assert_allclose(rec["exp_0"].last.values, np.exp(X), rtol=1e-6)
    assert "not taken" in rec.skipped["sin_0"]
    assert "no pass" in rec.skipped["tanh_0"]


def test_a_tensor_array_is_skipped_and_still_connects_the_graph(paddle, start):
    x = paddle.static.data("x", [None, 2])
    zero = paddle.zeros([1], "int64")
    array = paddle.tensor.array_write(x * 2, zero)
    read = paddle.tensor.array_read(array, zero)
    with featscope.watch() as rec:
        _, arrays = start().run(feed={"x": X}, fetch_list=[read, array])
    np.testing.assert_array_equal(arrays, [X * 2])
    np.testing.assert_array_equal(rec[read].last.values, X * 2)
    assert "tensor array" in rec.skipped["array_write_0"]


def test_training_through_a_loop_is_bit_identical_and_its_gradients_are_true(paddle, start):
    class Recurrent(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.cell = paddle.nn.Linear(2, 2, bias_attr=False)
            self.squash = paddle.nn.Tanh()

        def forward(self, x):
            return repeat(paddle, 3, lambda state: self.squash(self.cell(state)), x)

    network = Recurrent()
    x = paddle.static.data("x", [None, 2])
    state = network(paddle.nn.Linear(2, 2)(paddle.nn.functional.dropout(x, 0.2)))
    loss = paddle.static.nn.cond(state.sum() > 0, lambda: state * 2, lambda: state * -2).sum()
    paddle.optimizer.Adam(0.05).minimize(loss)

    def train():
        executor = start()
        return [executor.run(feed={"x": X}, fetch_list=[loss, state]) for _ in range(20)]

    expected = train()
    with featscope.watch(grads=True, params=True) as rec:
        np.testing.assert_equal(train(), expected)
    weight, outputs = rec["cell.weight"].last.values, passes(rec["squash"].last)
    inputs = [rec["add_0"].last.values, *outputs[:-1]]
    gradient, of_weight = np.full((2, 2), 2 * np.sign(outputs[-1].sum())), 0
    for n in (2, 1, 0):
        np.testing.assert_allclose(passes(rec["squash"].grad.last)[n], gradient, atol=1e-5)
        gradient = gradient * (1 - outputs[n] ** 2)
        np.testing.assert_allclose(passes(rec["cell"].grad.last)[n], gradient, atol=1e-5)
        of_weight = of_weight + inputs[n].T @ gradient
        gradient = gradient @ weight.T
    np.testing.assert_allclose(rec["add_0"].grad.last.values, gradient, atol=1e-5)
    np.testing.assert_allclose(rec["cell.weight"].grad.last.values, of_weight, atol=1e-5)


def test_a_gradient_sums_uses_inside_and_outside_a_branch(paddle, start):
    x = paddle.static.data("x", [None, 2])
    x.stop_gradient = False
    shared = paddle.sin(x)
    chosen = paddle.static.nn.cond(x.sum() > 0, lambda: shared * shared, lambda: shared * 3)
    paddle.static.gradients((chosen + shared * 5).sum(), [x])
    executor = start()
    with featscope.watch(grads=True) as rec:
        executor.run(feed={"x": X})
        executor.run(feed={"x": -X})
    np.testing.assert_allclose(rec[shared].grad.at(0).values, 2 * np.sin(X) + 5, rtol=1e-5)
    np.testing.assert_allclose(rec[shared].grad.at(1).values, np.full((2, 2), 8))
    assert rec["multiply_0"].grad.steps == [0]


def test_the_loop_of_a_loaded_program(paddle, start, tmp_path):
    x = paddle.static.data("x", [None, 2])
    prefix, executor = str(tmp_path / "loop"), start()
    result = repeat(paddle, 2, paddle.sin, x * 1)
    paddle.static.save_inference_model(prefix, [x], [result], executor)
    rec = featscope.fetch(paddle.static.load_inference_model(prefix, executor)[0], X)
    np.testing.assert_allclose(passes(rec["while_0.arg_1"].last), [X, np.sin(X)], rtol=1e-6)


def test_gradients_through_the_loop_of_a_loaded_program(paddle, start, tmp_path):
    x, layer = paddle.static.data("x", [None, 2]), paddle.nn.Linear(2, 2)
    prefix, executor = str(tmp_path / "loop"), start()
    result = repeat(paddle, 2, lambda state: state * 3, layer(x))
    paddle.static.save_inference_model(prefix, [x], [result], executor)
    program, _, (loaded,) = paddle.static.load_inference_model(prefix, executor)
    rec = featscope.fetch(program, X, grads=(loaded, 1))
    assert rec["add_0"].grad.last.values.tolist() == [[0, 9], [0, 9]]


def test_gradients_pass_through_the_tensor_arrays_of_an_rnn(paddle, start):
    sequence = np.random.RandomState(0).randn(3, 4, 2).astype("float32")
    stem, cell = paddle.nn.Linear(2, 2), paddle.nn.SimpleRNNCell(2, 5)
    steps = stem(paddle.static.data("x", [None, 4, 2]))
    paddle.optimizer.SGD(0.1).minimize(paddle.nn.RNN(cell)(steps)[0].sum())
    executor = start()
    with featscope.watch(grads=True, params=True) as rec:
        executor.run(feed={"x": sequence})
    states, inputs = passes(rec["tanh_0"].last), rec[steps].last.values
    from_input, from_state = rec[cell.weight_ih].last.values, rec[cell.weight_hh].last.values
    carried, of_weight = 0, 0
    for n in (3, 2, 1, 0):
        np.testing.assert_allclose(passes(rec["tanh_0"].grad.last)[n], 1 + carried, atol=1e-5)
        inner = (1 + carried) * (1 - states[n] ** 2)
        np.testing.assert_allclose(rec[steps].grad.last.values[:, n], inner @ from_input, atol=1e-5)
        carried, of_weight = inner @ from_state, of_weight + inner.T @ inputs[:, n]
    np.testing.assert_allclose(rec[cell.weight_ih].grad.last.values, of_weight, atol=1e-5)
    assert [name for name in rec.skipped if name.endswith("@GRAD")] == []


def test_a_parameters_gradient_from_a_branch_in_a_loop_is_what_the_optimizer_got(paddle, start):
    layer, x = paddle.nn.Linear(2, 2), paddle.static.data("x", [None, 2])

    def body(state):
        return paddle.static.nn.cond(x.sum() > 0, lambda: layer(state), lambda: state * 2)

    paddle.optimizer.SGD(0.5).minimize(repeat(paddle, 2, body, paddle.nn.Linear(2, 2)(x)).sum())
    executor = start()
    with featscope.watch(grads=True, params=True) as rec:
        for _ in range(2):
            executor.run(feed={"x": X})
    weight = rec[layer.weight]
    step = weight.at(0).values - weight.at(1).values
    np.testing.assert_allclose(weight.grad.at(0).values, step * 2, atol=1e-5)


def test_a_counter_that_outruns_a_table_blames_the_loop(paddle, start):
    table = paddle.nn.Embedding(3, 2)
    state = [paddle.zeros([1], "int64"), paddle.static.data("x", [1, 2]) * 1]
    paddle.static.nn.while_loop(lambda i, _: i < 9, lambda i, s: (i + 1, s + table(i)), state)
    executor = start()
    with featscope.watch() as rec, pytest.raises(Exception):  # noqa: B017
        executor.run(feed={"x": X[:1]})
    assert "The 3 was carried over from the loop's previous pass" in rec.failure.message
    assert "It counts the loop's passes" in rec.failure.message
