"""Gradients of static programs, against dygraph's and against NumPy."""

import numpy as np
import pytest

import featscope

pytestmark = pytest.mark.paddle(3)

X = np.random.RandomState(0).randn(2, 4, 6, 6).astype("float32")

# Each has a backward op of a different form, or a tensor that is used twice.
STAGES = [
    lambda p, x: x * x + x,
    lambda p, x: x.astype("float64").astype("float32") / 3,
    lambda p, x: p.assign(x).flip(1),
    lambda p, x: p.add_n([x, x * 2, x]),
    lambda p, x: p.concat([p.split(x, [1, 3], 1)[1], p.ones_like(x[:, :1])], 1),
    lambda p, x: p.stack(p.unbind(x, 1)[::-1], 1),
    lambda p, x: x.transpose([0, 1, 3, 2]).tril(),
    lambda p, x: (x @ x, x @ x)[0],
    lambda p, x: p.nn.functional.layer_norm(x, [6]),
    lambda p, x: x * x.detach(),
    lambda p, x: p.nn.functional.max_pool2d(x, 2),
    lambda p, x: p.nn.functional.interpolate(x, size=p.shape(x)[2:] * 2, mode="bilinear"),
    lambda p, x: p.einsum("nchw,ndhw->ncd", x, x),
    lambda p, x: x.reshape([p.shape(x)[0], -1]).topk(5)[0],
]


def chain(paddle, x):
    values = [x]
    for stage in STAGES:
        values.append(paddle.sin(stage(paddle, values[-1])))
    return values, values[-1].sum()


def test_gradients_equal_those_of_dygraph(paddle, start):
    with paddle.base.dygraph.guard():
        eager, loss = chain(paddle, paddle.to_tensor(X, stop_gradient=False))
        expected = [gradient.numpy() for gradient in paddle.grad(loss, eager)]
    x = paddle.static.data("x", [None, 4, 6, 6])
    x.stop_gradient = False
    values, loss = chain(paddle, x)
    fetched = featscope.fetch(paddle.static.default_main_program().clone(), X, grads=True)
    paddle.static.gradients(loss, [x])
    with featscope.watch(grads=True) as watched:
        start().run(feed={"x": X})
    for value, gradient in zip(values, expected):
        assert gradient.any()
        for rec in (watched, fetched):
            found = rec[watched[value].name].grad.last.values
            np.testing.assert_allclose(found, gradient, rtol=1e-3, atol=1e-3)


def test_a_backward_pass_from_given_gradients(paddle, start):
    x, given = paddle.static.data("x", [3]), paddle.static.data("given", [3])
    x.stop_gradient = False
    doubled = x * 2
    paddle.static.gradients(paddle.exp(doubled), [x], [given])
    with featscope.watch(grads=True) as rec:
        start().run(feed={"x": X[0, 0, 0, :3], "given": X[0, 0, 1, :3]})
    expected = np.exp(2 * X[0, 0, 0, :3]) * X[0, 0, 1, :3]
    np.testing.assert_allclose(rec[doubled].grad.last.values, expected, rtol=1e-5)
    np.testing.assert_allclose(rec[x].grad.last.values, expected * 2, rtol=1e-5)


def test_a_parameters_gradient_is_from_before_clipping(paddle, start):
    weight = paddle.create_parameter([6], "float32")
    loss = (paddle.static.data("x", [None, 6]) * weight).sum() + weight.sum()
    clip = paddle.nn.ClipGradByGlobalNorm(0.01)
    paddle.optimizer.SGD(0.1, grad_clip=clip, weight_decay=0.5).minimize(loss)
    with featscope.watch(grads=True, params=True) as rec:
        start().run(feed={"x": X[0, 0]})
    np.testing.assert_allclose(rec[weight].grad.last.values, X[0, 0].sum(0) + 1, rtol=1e-5)


def test_a_sparse_embeddings_gradient(paddle, start):
    embedding = paddle.nn.Embedding(6, 2, sparse=True)
    paddle.optimizer.SGD(0.1).minimize(embedding(paddle.static.data("ids", [None], "int64")).sum())
    with featscope.watch(grads=True, params=True) as rec:
        start().run(feed={"ids": np.array([4, 1, 4])})
    assert rec[embedding.weight].grad.last.values[:, 0].tolist() == [0, 1, 0, 0, 2, 0]


def test_a_penalty_on_a_gradient_does_not_replace_the_training_gradient(paddle, start):
    weight = paddle.create_parameter([6], "float32")
    x = paddle.static.data("x", [None, 6])
    x.stop_gradient = False
    score = paddle.tanh(x * weight)
    (slope,) = paddle.static.gradients(score.sum(), [x])
    _, pairs = paddle.optimizer.SGD(0.1).minimize(score.mean() + (slope**2).sum())
    with featscope.watch(grads=True, params=True) as rec:
        (expected,) = start().run(feed={"x": X[0, 0]}, fetch_list=[pairs[0][1]])
    np.testing.assert_array_equal(rec[weight].grad.last.values, expected)


@pytest.mark.parametrize("grads", [True, False])
def test_a_gradient_that_the_backward_pass_leaves_out_is_listed(paddle, start, grads):
    early = paddle.nn.Linear(3, 3, bias_attr=False)(paddle.static.data("x", [None, 3]))
    late = paddle.tanh(paddle.sin(early))
    paddle.static.gradients(late.sum(), [late])
    executor = start()
    with featscope.watch(select="sin_0", grads=grads) as rec:
        executor.run(feed={"x": np.ones((2, 3), "float32")})
    assert list(rec.skipped) == (["sin_0@GRAD"] if grads else [])


def loop(paddle, body, x):
    state = [paddle.zeros([1], "int64"), x * 1, x * 2]
    return paddle.static.nn.while_loop(lambda i, *_: i < 2, lambda i, *s: (i + 1, *body(*s)), state)


def branch(paddle, x, taken):
    return paddle.static.nn.cond(x.sum() < 1e6, taken, lambda: x * 7)


def used_again(paddle, x, copy=lambda value: value):
    return loop(paddle, lambda a, b: (copy(tripled := a * 3), b + tripled), x)[2]


def also_listed(paddle, x):
    listed = paddle.tensor.create_array("float32")
    listed.stop_gradient = False

    def body(a, b):
        paddle.tensor.array_write(tripled := a * 3, paddle.tensor.array_length(listed), listed)
        return tripled, b

    loop(paddle, body, x)
    return paddle.tensor.array_read(listed, paddle.ones([1], "int64"))


def nested(paddle, x):
    return loop(paddle, lambda a, b: (branch(paddle, a, lambda: a * 3), b), x)[1]


@pytest.mark.parametrize(
    ("build", "slope", "is_right_in"),
    [
        (used_again, 14, ["fetch"]),
        (lambda p, x: used_again(p, x, p.assign), 14, ["fetch", "watch"]),
        (also_listed, 9, ["fetch"]),
        (lambda p, x: loop(p, lambda a, b: (b * 3, a), x)[2], 6, ["fetch", "watch"]),
        (lambda p, x: loop(p, lambda a, b: (a + b, a), x)[1], 4, ["fetch"]),
        (lambda p, x: branch(p, x, lambda: x) + x, 2, ["fetch"]),
        (lambda p, x: branch(p, x, lambda: branch(p, x, lambda: x * 3)), 3, ["fetch", "watch"]),
        (nested, 9, []),
        (lambda p, x: p.static.setitem(x * 3, 0, 1.0), [0, 3], []),
        (lambda p, x: p.static.setitem(x * 3, 0, p.ones([])), [0, 3], ["fetch", "watch"]),
    ],
)
def test_a_gradient_that_paddle_gets_wrong_is_mended_or_listed(
    paddle, start, build, slope, is_right_in
):
    x, feed = paddle.static.data("x", [2]), {"x": np.ones(2, "float32")}
    x.stop_gradient = False
    loss = (build(paddle, x) * 5).sum()
    fetched = featscope.fetch(paddle.static.default_main_program(), feed, grads=True)
    gradient = paddle.static.gradients(loss, [x])
    with featscope.watch(grads=True) as watched:
        (paddles,) = start().run(feed=feed, fetch_list=gradient)
    expected = np.full(2, 5) * slope
    assert np.array_equal(paddles, expected) == ("watch" in is_right_in)
    for way, rec in (("fetch", fetched), ("watch", watched)):
        assert rec[rec[loss].inputs[0]].grad.last.values.tolist() == [1, 1]
        if way in is_right_in:
            np.testing.assert_array_equal(rec[x].grad.last.values, expected)
        else:
            assert rec[x].grad is None
            assert "Paddle gets it wrong" in rec.skipped["x@GRAD"]
            assert "test_gradients.py:" in rec.skipped["x@GRAD"]
