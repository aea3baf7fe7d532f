"""`fetch` and `shapes`."""

import numpy as np
import pytest
from fluid.kit import Kit, assert_same, random

import featscope

pytestmark = pytest.mark.paddle
X, LABEL = random(4, 3), random(4, 2, seed=1)


def network(kit):
    hidden = kit.dropout(kit.nn.batch_norm(kit.fc(kit.data("x", [None, 3]), 3, "hidden")))
    out = kit.fc(hidden, 2, "out")
    error = out - kit.data("label", [None, 2])
    return hidden, out, kit.ops.mean(error * error)


@pytest.mark.parametrize("grads", [False, True, ("out.tmp_1", 1)])
def test_fetching_from_a_training_program_changes_nothing(grads):
    def train(kit, look):
        loss = network(kit)[2]
        kit.optimizer.Adam(0.1).minimize(loss)
        kit.start()
        text = kit.main.desc.serialize_to_string()
        if look:
            featscope.fetch(kit.main, [X, LABEL], grads=grads)
        assert kit.main.desc.serialize_to_string() == text
        return dict(loss=kit.run({"x": X, "label": LABEL}, loss)[0], **kit.state())

    with Kit().fresh() as kit:
        expected = train(kit, look=False)
    with Kit().fresh() as kit:
        assert_same(train(kit, look=True), expected)


def test_what_the_inputs_do_not_reach_is_listed(kit):
    _, out, loss = network(kit)
    kit.sgd(loss)
    kit.start()
    rec = featscope.fetch(kit.main, {"x": X})
    assert rec.names[-1] == out.name
    assert '"label"' in rec.skipped[loss.name]
    with pytest.raises(featscope.FeatscopeError, match='"label"'):
        featscope.fetch(kit.main, {"x": X}, grads=True)


@pytest.mark.parametrize("program", ["forward", "training", "test"])
def test_gradients_of_the_loss_and_of_a_column(kit, program):
    hidden, out, loss = network(kit)
    if program != "forward":
        kit.sgd(loss)
    kit.start()
    target = kit.main.clone(for_test=True) if program == "test" else kit.main
    rec = featscope.fetch(target, [X, LABEL], grads=True)
    expected = (rec[out.name].last.values - LABEL) / 4
    np.testing.assert_allclose(rec[out.name].grad.last.values, expected, atol=1e-6)

    rec = featscope.fetch(target, {"x": X}, grads=(out, -1))
    column = kit.state()["out.w_0"][:, 1]
    np.testing.assert_allclose(rec[hidden.name].grad.last.values, np.tile(column, (4, 1)))
    assert not any("featscope" in name for name in [*rec.names, *rec.skipped])
    if program == "test":
        # In test mode all is linear, so a step along x gives the gradient exactly.
        moved = featscope.fetch(target, {"x": X + np.float32([1, 0, 0])})[out.name].last.values
        slope = (moved - rec[out.name].last.values)[:, 1]
        np.testing.assert_allclose(rec["x"].grad.last.values[:, 0], slope, atol=1e-5)


@pytest.mark.parametrize(
    ("grads", "words"),
    [(True, "has none"), (("out.tmp_1", 2), "0 to 1"), (("otu.tmp_1", 0), "Closest: out.tmp_1")],
)
def test_gradients_that_cannot_be_had(kit, grads, words):
    kit.fc(kit.data("x", [None, 3]), 2, "out")
    kit.start()
    with pytest.raises(featscope.FeatscopeError, match=words):
        featscope.fetch(kit.main, X, grads=grads)


def test_parameters_with_no_value(kit):
    network(kit)
    with pytest.raises(featscope.FeatscopeError, match="startup"):
        featscope.fetch(kit.main, [X, LABEL])


@pytest.mark.paddle(2, 3)
def test_fetching_in_dygraph_mode_stays_in_it():
    with Kit().fresh() as kit:
        doubled = kit.data("x", [None, 3]) * 2
    with kit.fluid.dygraph.guard(kit.place), kit.paddle.no_grad():
        rec = featscope.fetch(kit.main, X, grads=(doubled, 0))
        assert kit.paddle.in_dynamic_mode()
        assert not kit.paddle.is_grad_enabled()
    np.testing.assert_array_equal(rec["x"].grad.last.values, np.tile([2, 0, 0], (4, 1)))


def two_convolutions(kit):
    small = kit.nn.conv2d(kit.data("image", [None, 3, None, None]), 3, 3, bias_attr=False)
    return small, kit.nn.conv2d(small, 3, 5, bias_attr=False)


def test_a_convolution_that_would_corrupt_the_heap_is_not_run(kit):
    small, _ = two_convolutions(kit)
    kit.start()
    with pytest.raises(Exception, match=r"5x5|conv2d") as raised:
        featscope.fetch(kit.main, random(2, 3, 4, 4))
    rec = raised.value.recording
    assert (rec.failure.op, rec.failure.shapes[0]) == ("conv2d", (2, 3, 2, 2))
    assert "5x5" in rec.failure.message
    assert rec[small].last.shape == (2, 3, 2, 2)


def test_shapes_need_no_parameters_and_follow_computed_sizes(kit):
    small, out = two_convolutions(kit)
    sizes = kit.ops.shape(out)
    flat = kit.ops.reshape(out, [sizes[0:1], 3, sizes[2:3] * sizes[3:4]])
    shapes = featscope.shapes(kit.main, (2, 3, 10, 12))
    assert [shapes[each.name] for each in (small, out, flat)] == [
        (2, 3, 8, 10),
        (2, 3, 4, 6),
        (2, 3, 24),
    ]


@pytest.mark.parametrize("size", [4, 5, 6])
def test_shapes_explain_a_window_that_does_not_fit(kit, size):
    kit.ops.reshape(two_convolutions(kit)[1], [0, -1])
    with pytest.raises(featscope.FeatscopeError, match="5x5"):
        featscope.shapes(kit.main, (2, 3, size, size))


@pytest.mark.paddle(1, 2)
def test_shapes_do_not_guess_the_number_of_sequences(kit):
    words = kit.data("words", [None, 3], lod_level=1)
    pooled = kit.nn.sequence_pool(words, "sum")
    padded, _ = kit.nn.sequence_pad(words, kit.full([1], 0))
    error = kit.fc(pooled, 2) - kit.data("target", [None, 2])
    shapes = featscope.shapes(kit.main, {"words": (15, 3), "target": (5, 2)})
    assert (shapes[pooled.name], shapes[padded.name]) == ((-1, 3), (-1, -1, 3))
    assert shapes[error.name] == (5, 2)


@pytest.mark.paddle(2)
def test_gradients_pass_through_complex_tensors(kit):
    x = np.float32([[1, -2, 3, 0.5]])
    doubled = kit.data("x", [None, 4]) * 2
    (kit.paddle.fft.fft(doubled).abs() ** 2).sum()
    rec = featscope.fetch(kit.main, x, grads=True)
    # By Parseval's theorem the sum is 4 times that of the squares.
    np.testing.assert_allclose(rec[doubled].grad.last.values, 16 * x, rtol=1e-4)


def test_gradients_pass_frozen_layers_but_not_a_stop_gradient(kit):
    x = kit.data("x", [None, 3])
    frozen = kit.fluid.ParamAttr("frozen", trainable=False)
    scaled, blocked = x * 2, kit.fc(x, 2, "blocked")
    blocked.stop_gradient = True
    weight = {"param_attr" if kit.is_old else "weight_attr": frozen}
    kit.sum(kit.nn.fc(scaled, 2, bias_attr=False, **weight) * 3 + blocked)
    kit.start()
    rec = featscope.fetch(kit.main, random(1, 3), grads=True)
    expected = 3 * kit.state()["frozen"].sum(1)[None]
    np.testing.assert_allclose(rec[scaled].grad.last.values, expected, atol=1e-5)
    np.testing.assert_allclose(rec[x].grad.last.values, 2 * expected, atol=1e-5)


@pytest.mark.paddle(2)
def test_the_gradient_through_an_expansion_to_the_batch(kit):
    x = kit.data("x", [None, 3])
    total = x.sum(1, keepdim=True)
    (total.expand_as(x) * x).sum()
    rec = featscope.fetch(kit.main, np.array([[1, 2, 3], [4, 5, 6]], "float32"), grads=True)
    assert rec[total].grad.last.values.tolist() == [[6], [15]]
