"""Values that are easy to get wrong, and the user's own results."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import featscope

pytestmark = pytest.mark.paddle(3)

X = np.arange(6, dtype="float32").reshape(2, 3)
DTYPES = (
    *("bool", "int8", "uint8", "int16", "int32", "int64"),
    *("float16", "bfloat16", "float64", "complex64", "complex128"),
)


def test_a_value_is_read_before_an_in_place_op_overwrites_it(paddle, start):
    x = paddle.static.data("x", [None, 3])
    doubled = x * 2
    paddle._C_ops.add_(doubled, x)
    doubled[:, 0] = -1.0
    result = doubled + 0.5
    with featscope.watch() as rec:
        start().run(feed={"x": X}, fetch_list=[result])
    np.testing.assert_array_equal(rec["scale_0"].last.values, X * 2)
    np.testing.assert_array_equal(rec["add_0"].last.values, X * 3)
    np.testing.assert_array_equal(rec["set_value_0"].last.values, np.where([1, 0, 0], -1, X * 3))
    assert list(rec[result].inputs) == ["set_value_0"]


def test_every_dtype_at_the_top_and_in_a_branch(paddle, start):
    x = paddle.static.data("x", [None, 3])
    values = [x.astype(dtype) for dtype in DTYPES]

    def branch():
        values.extend(x.astype(dtype) for dtype in DTYPES)
        return x * 2

    paddle.static.nn.cond(x.sum() > 0, branch, lambda: x * 3)
    with featscope.watch() as rec:
        start().run(feed={"x": X})
    for value, dtype in zip(values, DTYPES * 2):
        snapshot = rec[value].last
        assert snapshot.dtype == dtype
        expected = X.astype("float32" if dtype == "bfloat16" else dtype)
        assert snapshot.values.dtype == expected.dtype
        np.testing.assert_array_equal(snapshot.values, expected)


def test_scalars_and_tensors_that_become_empty(paddle, start):
    x = paddle.static.data("x", [None, 3])
    total, large = x.sum(), paddle.masked_select(x, x > 3)
    executor = start()
    with featscope.watch() as rec:
        executor.run(feed={"x": X})
        executor.run(feed={"x": -X})
    assert (rec[total].last.shape, rec[total].last.values) == ((), -15)
    assert rec[large].at(0).values.tolist() == [4, 5]
    assert rec[large].at(1).shape == (0,)


def test_a_negative_shape_is_recorded_and_raises_nothing(paddle, start):
    image = paddle.static.data("image", [None, 3, None, None])
    output = paddle.nn.Conv2D(3, 3, 5)(image)
    output.mean()
    with featscope.watch() as rec:
        start().run(feed={"image": np.ones((2, 3, 2, 2), "float32")})
    assert rec[output].last.shape == (2, 3, -1, -1)
    assert [(f.rule, f.tensor) for f in rec.findings] == [("bad-shape", "conv2d_0")]


def test_the_next_run_does_not_overwrite_a_recorded_value(paddle, start):
    result = paddle.static.data("x", [None, 3]) * 2
    executor = start()
    with featscope.watch(every=2, samples=None) as rec:
        for step in range(4):
            executor.run(feed={"x": X + step}, fetch_list=[result])
    executor.run(feed={"x": X * 0}, fetch_list=[result])
    for step in (0, 2):
        np.testing.assert_array_equal(rec[result].at(step).values, (X + step) * 2)


def test_every_form_of_fetch_list_gives_what_paddle_gives(paddle, start):
    with paddle.static.program_guard(paddle.static.Program()):
        other = paddle.static.default_main_program()
        foreign = paddle.static.data("z", [1])
    x = paddle.static.data("x", [None, 3])
    a, b = x + 1, x * 2
    executor = start()
    for fetches in (None, [], a, [a, a, b], [[b, a], x], (a, foreign, b)):
        expected = executor.run(feed={"x": X}, fetch_list=fetches)
        with featscope.watch() as rec:
            results = executor.run(None, [{"x": X}], fetches)
            tensors = executor.run(feed={"x": X}, fetch_list=fetches, return_numpy=False)
        np.testing.assert_equal(results, expected)
        np.testing.assert_equal([np.array(tensor) for tensor in tensors], expected)
        assert not any(isinstance(tensor, np.ndarray) for tensor in tensors)
        np.testing.assert_array_equal(rec[b].last.values, X * 2)
    with pytest.raises(featscope.FeatscopeError, match="program"):
        featscope.watch(paddle.static.default_main_program(), foreign)
    assert other.num_ops() == 1


def test_a_loaded_program_with_its_own_fetch_ops(paddle, start, tmp_path):
    x = paddle.static.data("x", [None, 3])
    executor = start()
    prefix = str(tmp_path / "model")
    paddle.static.save_inference_model(prefix, [x], [x * 2 + 1], executor)
    with featscope.watch() as rec:
        program, _, outputs = paddle.static.load_inference_model(prefix, executor)
        results = executor.run(program, {"x": X}, outputs)
    np.testing.assert_equal(results, [X * 2 + 1])
    np.testing.assert_array_equal(rec["scale_0"].last.values, X * 2)


def test_startup_save_and_load_are_not_steps(paddle, start, tmp_path):
    x = paddle.static.data("x", [None, 3])
    output = paddle.nn.Linear(3, 2)(x)
    paddle.optimizer.Adam().minimize(output.mean())
    program, prefix = paddle.static.default_main_program(), str(tmp_path / "model")
    with featscope.watch() as rec:
        executor = start()
        executor.run(feed={"x": X})
        paddle.static.save(program, prefix)
        paddle.static.load(program, prefix, executor)
        paddle.static.save_inference_model(prefix, [x], [output], executor)
        paddle.static.load_inference_model(prefix, executor)
    assert (list(rec.streams), rec.steps) == (["program"], [0])


def test_edits_to_a_watched_program_take_effect(paddle, start):
    x = paddle.static.data("x", [None, 3])
    dropped = paddle.nn.functional.dropout(x, 0.9)
    executor = start()
    with featscope.watch() as rec:
        executor.run(feed={"x": X}, fetch_list=[dropped])
        paddle.static.default_main_program().set_is_test_attr()
        np.testing.assert_equal(executor.run(feed={"x": X}, fetch_list=[dropped]), [X])
        later = dropped + 1
        np.testing.assert_equal(executor.run(feed={"x": X}, fetch_list=[later]), [X + 1])
    np.testing.assert_array_equal(rec[dropped].at(1).values, X)
    assert rec[later].steps == [2]


def test_a_schedule_and_a_scope_of_the_users_own(paddle):
    weight = paddle.create_parameter([3], "float32")
    schedule = paddle.optimizer.lr.StepDecay(1.0, 1, gamma=0.5)
    paddle.optimizer.SGD(schedule).minimize((paddle.static.data("x", [None, 3]) * weight).sum())
    executor, scope = paddle.static.Executor(), paddle.static.Scope()
    with paddle.static.scope_guard(scope):
        executor.run(paddle.static.default_startup_program())
        before = set(scope.local_var_names())
        with featscope.watch(params=True) as rec:
            for _ in range(3):
                executor.run(feed={"x": X}, scope=scope)
                schedule.step()
    values = [rec[weight].at(step).values for step in range(3)]
    np.testing.assert_allclose(-np.diff(values, axis=0), [X.sum(0), X.sum(0) / 2], rtol=1e-5)
    assert set(scope.local_var_names()) == before | {"x"}


@pytest.mark.parametrize("view", ["reshape", "flatten", "detach", "itself"])
def test_a_value_is_safe_from_writes_to_its_views(paddle, start, view):
    x = np.arange(6, dtype="float32").reshape(2, 3)
    first = paddle.tanh(paddle.static.data("x", [2, 3]))
    second = paddle.nn.functional.relu(first - 0.9)
    views = {"reshape": lambda: second.reshape([6]), "itself": lambda: second}
    seen = views.get(view, getattr(second, view, None))()
    total = paddle._C_ops.scale_(seen, 5.0, 1.0, True).sum()
    executor = start()
    expected = executor.run(feed={"x": x}, fetch_list=[total])
    with featscope.watch() as rec:
        executor.run(feed={"x": -x}, fetch_list=[total])
        assert executor.run(feed={"x": x}, fetch_list=[total]) == expected
    np.testing.assert_allclose(rec[first].at(0).values, np.tanh(-x), atol=1e-6)
    np.testing.assert_allclose(rec[first].last.values, np.tanh(x), atol=1e-6)
    np.testing.assert_allclose(rec["relu_0"].last.values, (np.tanh(x) - 0.9).clip(0), atol=1e-6)


def test_threads_may_run_one_program(paddle, start):
    doubled = paddle.static.data("x", [2]) * 2
    program, scope = paddle.static.default_main_program(), paddle.static.global_scope()

    def work(number):
        executor, own = paddle.static.Executor(), scope.new_scope()
        feed = {"x": np.full(2, number, "float32")}
        return {executor.run(program, feed, [doubled], scope=own)[0][0] for _ in range(10)}

    with featscope.watch() as rec, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, (1, 2))) == [{2}, {4}]
    assert sorted(rec["x"].history("max")) == [1] * 10 + [2] * 10
    np.testing.assert_array_equal(rec[doubled].history("max"), rec["x"].history("max") * 2)
