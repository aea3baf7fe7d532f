"""Tensors inside loops and branches."""

import numpy as np
import pytest
from fluid.kit import random

import featscope

pytestmark = pytest.mark.paddle
X = random(4, 3)


def repeat(kit, times, body, value):
    start = kit.full([1], 0, "int64")
    loop = kit.nn.while_loop(lambda i, _: i < times, lambda i, v: [i + 1, body(v)], [start, value])
    return loop[1]


def passes(track):
    return [each.values for each in track.last.iterations]


@pytest.mark.parametrize("times", [0, 1, 3])
def test_every_pass_is_recorded(kit, times):
    inner = []

    def body(value):
        inner.append(value * 2)
        return inner[0] + 0

    result = repeat(kit, kit.data("n", [1], "int64"), body, kit.data("x", [None, 3]) + 0)
    with featscope.watch() as rec:
        (fetched,) = kit.run({"x": X, "n": np.array([times])}, result)
    expected = [X * 2 ** (index + 1) for index in range(times)]
    np.testing.assert_array_equal(fetched, X * 2**times)
    np.testing.assert_array_equal(rec[result].last.values, fetched)
    if times:
        np.testing.assert_array_equal(passes(rec[inner[0]]), expected)
        np.testing.assert_array_equal(passes(rec[result]), expected)
    else:
        assert "no pass" in rec.skipped[inner[0].name]


def test_nested_loops_and_growing_shapes(kit):
    x, grown = kit.data("x", [None, 3]), []

    def grow(value):
        grown.append(kit.ops.concat([value, x]))
        return grown[0]

    two = kit.full([1], 2, "int64")
    repeat(kit, two, lambda value: repeat(kit, two, grow, value + 0), x + 0)
    rec = featscope.fetch(kit.main, X)
    assert [each.shape for each in rec[grown[0]].last.iterations] == [
        (n, 3) for n in (8, 12, 16, 20)
    ]
    np.testing.assert_array_equal(rec[grown[0]].last.values, np.tile(X, (5, 1)))


def test_a_long_loop_keeps_every_summary(kit):
    result = repeat(kit, kit.full([1], 300, "int64"), lambda v: v + 1, kit.data("x", [1]) + 0)
    with pytest.warns(UserWarning, match="cap"), featscope.watch(select=result) as rec:
        kit.run({"x": np.zeros(1, "float32")})
    assert [each.max for each in rec[result].last.iterations] == list(range(1, 301))
    assert rec[result].last.values == 300


@pytest.mark.paddle(1, 2)
def test_only_the_branch_taken_is_recorded(trains_the_same):
    made = {}

    def train(kit):
        hidden = kit.fc(kit.data("x", [None, 3]), 3)
        sign = kit.data("sign", [1])

        def branch(name, factor):
            made[name] = hidden * factor
            return made[name]

        out = kit.nn.cond(sign > 0, lambda: branch("up", 2.0), lambda: branch("down", -3.0))
        loss = kit.ops.mean(out * out)
        made["hidden"] = hidden
        kit.sgd(loss)
        kit.start()
        return [kit.run({"x": X, "sign": np.float32([s])}, loss)[0] for s in (1, -1, 1)]

    rec = trains_the_same(train, grads=True)
    assert (rec[made["up"].name].steps, rec[made["down"].name].steps) == ([0, 2], [1])
    down = rec[made["down"].name].last.values
    np.testing.assert_array_equal(down, rec[made["hidden"].name].at(1).values * -3)
    np.testing.assert_allclose(rec[made["down"].name].grad.last.values, down / 6, atol=1e-6)


def test_training_through_a_while_loop(trains_the_same):
    def train(kit):
        def body(value):
            return kit.tanh(kit.fc(value, 3))

        hidden = kit.fc(kit.data("x", [None, 3]), 3)
        loss = kit.ops.mean(repeat(kit, kit.full([1], 3, "int64"), body, hidden))
        kit.sgd(loss)
        kit.start()
        return [kit.run({"x": X}, loss)[0] for _ in range(3)]

    rec = trains_the_same(train, grads=True)
    np.testing.assert_allclose(
        passes(rec["tanh_0.tmp_0"]), np.tanh(passes(rec["fc_1.tmp_1"])), 1e-5
    )


def decoder(kit):
    words = kit.data("words", [None, 3], lod_level=1)
    words = kit.fc(words, 3, "in")
    rnn = kit.layers.DynamicRNN()
    with rnn.block():
        word = rnn.step_input(words)
        memory = rnn.memory(shape=[3])
        hidden = kit.tanh(kit.fc([word, memory], 3, "cell"))
        rnn.update_memory(memory, hidden)
        rnn.output(hidden)
    loss = kit.ops.mean(kit.layers.sequence_last_step(rnn()))
    kit.optimizer.Adam(0.1).minimize(loss)
    kit.start()
    return loss


@pytest.mark.paddle(1)
@pytest.mark.parametrize("devices", [1, 2])
def test_dynamic_rnn(trains_the_same, devices):
    words, lengths = random(9, 3), [1, 3, 1, 4]

    def train(kit):
        loss = decoder(kit)
        program = kit.main if devices == 1 else kit.parallel(loss)
        feed = {"words": kit.ragged(words, lengths)}
        return [kit.run(feed, loss, program=program)[0] for _ in range(5)]

    # Every other step runs the user's own program, so the two have to share all their state.
    rec = trains_the_same(train, grads=True, params=True, every=2)
    hidden = rec["tanh_0.tmp_0"].last
    assert [each.shape[0] for each in hidden.iterations] == [4, 2, 2, 1]
    first_words = rec["in.tmp_1"].last.values[[5, 1, 0, 4] if devices == 1 else [1, 0, 5, 4]]
    expected = np.tanh(first_words @ rec["cell.w_0"].last.values + rec["cell.b_0"].last.values)
    np.testing.assert_allclose(hidden.iterations[0].values, expected, atol=1e-6)
    gradients = rec["tanh_0.tmp_0@GRAD"].last.iterations
    assert [each.shape[0] for each in gradients] == [4, 2, 2, 1]
    np.testing.assert_allclose(gradients[-1].values, np.full((1, 3), 1 / 12), atol=1e-6)
    if devices == 2:
        assert [part.shape[0] for part in hidden.iterations[-1].parts] == [0, 1]


@pytest.mark.paddle(1)
def test_static_rnn(trains_the_same):
    sequence, made = random(5, 2, 3), {}

    def train(kit):
        x = kit.fc(kit.data("x", [5, 2, 3]), 6)
        x = kit.ops.reshape(x, [5, 2, 3])
        rnn = kit.layers.StaticRNN()
        with rnn.step():
            word = rnn.step_input(x)
            memory = rnn.memory(shape=[-1, 3], batch_ref=word)
            total = word + memory
            rnn.update_memory(memory, total)
            rnn.step_output(total)
        made.update(x=x.name, total=total.name, out=rnn().name)
        loss = kit.ops.mean(rnn())
        kit.sgd(loss)
        kit.start()
        return [kit.run({"x": sequence}, loss)[0] for _ in range(3)]

    rec = trains_the_same(train, grads=True)
    expected = np.cumsum(rec[made["x"]].last.values, axis=0)
    np.testing.assert_allclose(passes(rec[made["total"]]), expected, atol=1e-6)
    np.testing.assert_allclose(rec[made["out"]].last.values, expected, atol=1e-6)
    gradients = [each[0, 0] for each in passes(rec[made["total"]].grad)]
    np.testing.assert_allclose(gradients, np.arange(5, 0, -1) / 30, atol=1e-6)


@pytest.mark.paddle(1, 2)
def test_shapes_do_not_blame_a_branch_that_is_not_taken(kit):
    x, sign = kit.data("x", [1, 1, None, None]), kit.data("sign", [1])
    kit.nn.cond(sign > 0, lambda: kit.sum(kit.nn.conv2d(x, 1, 7)), lambda: kit.sum(x))
    assert featscope.shapes(kit.main, {"x": (1, 1, 4, 4), "sign": (1,)})["x"] == (1, 1, 4, 4)


@pytest.mark.paddle(2)
def test_a_static_pylayer(trains_the_same):
    def train(kit):
        hidden = kit.fc(kit.data("x", [None, 3]), 3, "fc")
        out = kit.nn.static_pylayer(lambda v: kit.tanh(v) * 3, [hidden], lambda back: back * 2)
        kit.sgd(loss := kit.sum(out))
        kit.start()
        return [kit.run({"x": X}, loss)[0] for _ in range(3)]

    rec = trains_the_same(train, grads=True)
    hidden = rec["fc.tmp_1"]
    np.testing.assert_allclose(rec["tanh_0.tmp_0"].last.values, np.tanh(hidden.last.values), 1e-5)
    np.testing.assert_array_equal(hidden.grad.last.values, np.full((4, 3), 2))


def test_a_counter_that_outruns_a_table_blames_the_loop(kit):
    state = [kit.full([1], 0, "int64"), kit.data("x", [1, 3]) + 0]
    kit.nn.while_loop(lambda i, _: i < 9, lambda i, v: [i + 1, v + kit.embedding(i, [3, 3])], state)
    kit.start()
    with featscope.watch() as rec, pytest.raises(Exception):  # noqa: B017
        kit.run({"x": X[:1]})
    assert "The 3 was carried over from the loop's previous pass" in rec.failure.message
    assert "It counts the loop's passes" in rec.failure.message
