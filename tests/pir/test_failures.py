"""Finding the op at which a run raised."""

import inspect

import numpy as np
import pytest

import featscope

pytestmark = pytest.mark.paddle(3)

X = np.arange(6, dtype="float32").reshape(2, 3)


def fail(executor, *feeds, **options):
    with featscope.watch(**options) as rec:
        for feed in feeds[:-1]:
            executor.run(feed=feed)
        with pytest.raises((ValueError, RuntimeError, KeyError, TypeError, IndexError)):
            executor.run(feed=feeds[-1])
    return rec


def next_line():
    return f"test_failures.py:{inspect.currentframe().f_back.f_lineno + 1}"


def test_a_window_that_does_not_fit(paddle, start):
    image = paddle.static.data("image", [None, 1, None, None])
    pooled = paddle.nn.functional.max_pool2d(paddle.nn.Conv2D(1, 4, 3)(image), 2)
    line = next_line()
    blocks = paddle.nn.functional.unfold(pooled, [8, 1])
    paddle.optimizer.SGD(0.1).minimize(blocks.mean())
    feeds = [{"image": np.ones((2, 1, height, 32), "float32")} for height in (32, 32, 8)]
    rec = fail(start(), *feeds, every=5, select="conv2d_0")
    failure = rec.failure
    assert (failure.op, failure.source, failure.step) == ("unfold", line, 2)
    assert (failure.shapes, failure.iteration) == ([(2, 4, 3, 15)], None)
    assert "8 -> 6 -> 3" in failure.message
    assert rec["conv2d_0"].at(2).shape == (2, 4, 6, 30)


def test_an_id_out_of_range(paddle, start):
    paddle.nn.Embedding(477, 4)(paddle.static.data("tokens", [None, None], "int64"))
    failure = fail(start(), {"tokens": np.array([[1, 5, 9], [3, 4, 477]])}).failure
    assert failure.op == "embedding"
    assert "477 at position [1, 2] of tokens" in failure.message


def test_inputs_that_disagree(paddle, start):
    paddle.concat([paddle.static.data(name, [None, None]) for name in "ab"], 1)
    failure = fail(start(), {"a": X, "b": X.T.copy()}).failure
    assert (failure.op, failure.shapes) == ("concat", [(2, 3), (3, 2)])


def test_operands_of_two_dtypes(paddle, start):
    doubles = paddle.static.data("x", [None, 3]).astype("float64")
    line = next_line()
    paddle.optimizer.SGD(0.1).minimize(paddle.nn.Linear(3, 6)(doubles).mean())
    failure = fail(start(), {"x": X}).failure
    assert (failure.op, failure.source, failure.shapes) == ("add", line, [(2, 6), (6,)])
    assert "float64" in failure.message


def test_an_op_that_no_rule_knows(paddle, start):
    paddle.linalg.cholesky(-paddle.static.data("x", [2, 2]))
    failure = fail(start(), {"x": np.eye(2, dtype="float32")}).failure
    assert (failure.op, failure.shapes) == ("cholesky", [(2, 2)])


def test_a_bad_shape_in_a_loop(paddle, start):
    counts = paddle.static.data("counts", [None], "int32")
    zero = paddle.zeros([1], "int64")
    array = paddle.tensor.array_write(paddle.ones([3, 2]), zero)

    def body(i, total):
        target = paddle.concat([paddle.gather(counts, i), paddle.full([1], 2, "int32")])
        return i + 1, total + paddle.tensor.array_read(array, zero).reshape(target).sum()

    state = [paddle.zeros([1], "int32"), paddle.zeros([1])]
    paddle.static.nn.while_loop(lambda i, _: i < 3, body, state)
    rec = fail(start(), {"counts": np.array([3, -1, -2], "int32")})
    assert (rec.failure.op, rec.failure.iteration) == ("reshape", 2)
    assert "input counts" in rec.failure.message
    assert [each.shape for each in rec["reshape_0"].last.iterations] == [(3, 2), (3, 2)]


def test_a_failure_in_the_backward_pass(paddle, start):
    x, given = paddle.static.data("x", [None, None]), paddle.static.data("given", [None, None])
    x.stop_gradient = False
    line = next_line()
    solved = paddle.linalg.solve(paddle.eye(2), x)
    paddle.static.gradients(solved, [x], [given])
    failure = fail(start(), {"x": X, "given": np.ones((5, 3), "float32")}).failure
    assert (failure.op, failure.source) == ("solve_grad", line)
    assert (5, 3) in failure.shapes


@pytest.mark.parametrize(
    ("feed", "words"),
    [
        ({"imgae": X}, ["imgae", "image"]),
        ({"image": X.astype("float64")}, ["float64", "float32"]),
        ({"image": X[None, :, :2].copy()}, ["(1, 2, 2)"]),
        ({"image": {"a": 1}}, ["image", "dict"]),
    ],
)
def test_a_feed_that_does_not_match(paddle, start, feed, words):
    paddle.nn.Linear(3, 2)(paddle.static.data("image", [None, 3]))
    message = fail(start(), feed).failure.message
    assert all(word in message for word in words), message


def test_a_replay_sees_the_same_dropout_and_changes_nothing(paddle, start):
    x = paddle.static.data("x", [None, 3])
    dropped = paddle.nn.functional.dropout(paddle.nn.BatchNorm1D(3)(x))
    labels = paddle.static.data("y", [None, 1], "int64")
    paddle.optimizer.Adam().minimize(paddle.nn.functional.cross_entropy(dropped, labels))
    good, bad = ({"x": X, "y": np.array([[0], [label]])} for label in (1, 7))

    def afterwards(executor):
        state = paddle.static.default_main_program().state_dict()
        copies = {name: np.array(tensor) for name, tensor in state.items()}
        return copies, executor.run(feed=good, fetch_list=[dropped])

    (first,) = start().run(feed=good, fetch_list=[dropped])
    executor = start()
    with pytest.raises(IndexError, match="label"):
        executor.run(feed=bad)
    expected = afterwards(executor)
    executor = start()
    rec = fail(executor, bad)
    np.testing.assert_equal(afterwards(executor), expected)
    np.testing.assert_array_equal(rec[dropped].last.values, first)


def test_fetch_raises_with_the_recording(paddle):
    (paddle.static.data("x", [None, 3]) * 2).reshape([4, -1])
    with pytest.raises(ValueError, match="shape") as raised:
        featscope.fetch(paddle.static.default_main_program(), X)
    recording = raised.value.recording
    assert (recording.failure.op, recording.names) == ("reshape", ["x", "scale_0"])


def test_a_forgotten_startup_program_fails_at_the_first_parameter(paddle):
    paddle.nn.Linear(3, 2)(paddle.static.data("x", [None, 3])).mean()
    with featscope.watch() as rec, pytest.raises(Exception, match="in scope"):
        paddle.static.Executor().run(feed={"x": np.ones((4, 3), "float32")})
    assert (rec.failure.op, rec.failure.shapes) == ("matmul", [(4, 3)])


def test_an_assertion_has_its_line_and_prints_once(paddle, start, capfd):
    x = paddle.static.data("x", [2])
    paddle.static.nn.control_flow.Assert(x.sum() < 0, [x])
    with featscope.watch() as rec, pytest.raises(Exception, match="AssertOp"):
        start().run(feed={"x": np.ones(2, "float32")})
    assert rec.failure.op == "assert"
    assert "Assert(x.sum() < 0, [x])" in rec.failure.message
    assert capfd.readouterr().out.count("- data:") == 1


def test_paddles_own_check_for_nan(paddle, start):
    paddle.log(paddle.static.data("x", [2]) * 2).mean()
    paddle.set_flags({"FLAGS_check_nan_inf": True})
    try:
        failure = fail(start(), {"x": np.float32([1, -1])}).failure
    finally:
        paddle.set_flags({"FLAGS_check_nan_inf": False})
    assert failure.op == "log"
