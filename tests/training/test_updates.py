"""The order of backward, step and clear, the learning rate, and the curves."""

import numpy as np
import pytest
from training.loops import Blobs, F, adam, finds, fit, mlp, nn, paddle

import featscope

pytestmark = pytest.mark.paddle(2, 3)
schedules = paddle.optimizer.lr


@pytest.mark.parametrize("every", [1, 10])
def test_uncleared_gradients_replace_the_explosion_that_follows(every):
    model = nn.Sequential(nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 4))
    optimizer = paddle.optimizer.Momentum(0.3, parameters=model.parameters())
    with finds("uncleared-gradients", "clear_grad()", line="optimizer.step()", every=every):
        for x, y in Blobs().batches(30):
            F.cross_entropy(model(x), y).backward()
            optimizer.step()


@pytest.mark.parametrize("how", ["layer", "tensor", "before", "none"])
def test_gradients_may_be_cleared_in_any_way(how):
    model = mlp()
    optimizer = adam(model)
    with finds(None):
        for x, y in Blobs().batches(8):
            loss = F.cross_entropy(model(x), y)
            if how == "before":
                optimizer.clear_grad()
            loss.backward()
            optimizer.minimize(loss)
            if how == "layer":
                model.clear_gradients()
            for parameter in model.parameters() if how in ("tensor", "none") else ():
                parameter.clear_gradient(how == "tensor")


@pytest.mark.parametrize(("clears", "stops_at"), [(True, 0), (False, 0), (True, 3)])
def test_no_update(clears, stops_at):
    model = mlp()
    optimizer = adam(model)
    with finds("no-update", "optimizer.step()", line="backward()", params=True):
        for step, (x, y) in enumerate(Blobs().batches(40)):
            F.cross_entropy(model(x), y).backward()
            if step < stops_at:
                optimizer.step()
            if clears:
                optimizer.clear_grad()


def test_updates_by_hand_and_long_accumulation_are_fine():
    model = mlp()
    optimizer = adam(model)
    with finds(None, params=True):
        for x, y in Blobs().batches(34):
            F.cross_entropy(model(x), y).backward()
            for parameter in model.parameters():
                parameter.set_value(parameter - 0.1 * parameter.grad)
            optimizer.clear_grad()
    with finds(None, every=10):
        for step, (x, y) in enumerate(Blobs().batches(75)):
            F.cross_entropy(model(x), y).backward()
            if step % 40 == 39:
                optimizer.step()
                optimizer.clear_grad()


def test_gradients_cleared_before_the_step():
    model = mlp()
    optimizer = adam(model)
    with finds("no-gradient", "after backward() and before step()", line="clear_grad()"):
        for x, y in Blobs().batches(6):
            F.cross_entropy(model(x), y).backward()
            optimizer.clear_grad()
            optimizer.step()


@pytest.mark.parametrize(("puts_back", "rule"), [(False, "discarded-gradients"), (True, None)])
def test_accumulation_that_clears_each_small_batch(puts_back, rule):
    model = mlp()
    optimizer = adam(model)
    with finds(rule, "3 backward passes", line="clear_grad()"):
        for _ in range(2):
            taken = []
            for x, y in Blobs().batches(4):
                optimizer.clear_grad()
                F.cross_entropy(model(x), y).backward()
                taken.append([parameter.grad.clone() for parameter in model.parameters()])
            for parameter, gradients in zip(model.parameters() if puts_back else (), zip(*taken)):
                parameter.grad.set_value(sum(gradients))
            optimizer.step()


def test_a_layer_that_a_large_rate_saturates():
    model = mlp()
    with finds("saturated", "The cause is the learning rate of 5", line="optimizer.step()"):
        fit(model, adam(model, 5.0), Blobs().batches(10))


@pytest.mark.parametrize("every", [1, 100])
@pytest.mark.parametrize(("step", "rate"), [(0, np.nan), (0, np.inf), (11, np.nan)])
def test_a_learning_rate_that_is_not_finite(every, step, rate):
    model = mlp()
    optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
    told = f"which was {'NaN' if np.isnan(rate) else 'infinite'} at step {step}."
    with finds("non-finite", told, line="optimizer.step()", every=every):
        for at, batch in enumerate(Blobs().batches(20)):
            optimizer.set_lr(rate if at >= step else 0.01)
            fit(model, optimizer, [batch])


def test_a_large_rate_is_named_when_only_its_nan_is_recorded():
    model = nn.Sequential(nn.Linear(12, 16), nn.Linear(16, 4))
    optimizer = paddle.optimizer.SGD(1e6, parameters=model.parameters())
    with finds("non-finite", "A likely cause is the learning rate of 1", every=20):
        for x, _ in Blobs().batches(12):
            model(x).square().mean().backward()
            optimizer.step()
            optimizer.clear_grad()


def test_a_weight_that_training_spoiled_is_not_blamed_on_loading():
    model = mlp()
    with finds("non-finite", "before this step of eval. If this model has been trained"):
        fit(model, adam(model), Blobs().batches(3))
        model.head.weight.set_value(model.head.weight * np.nan)
        model.eval()
        with paddle.no_grad():
            model(Blobs().batch()[0])


def test_backward_is_never_called():
    model = mlp()
    optimizer = adam(model)
    with finds("no-gradient", "backward() is never called"):
        for x, y in Blobs().batches(6):
            F.cross_entropy(model(x), y)
            optimizer.step()
            optimizer.clear_grad()


@pytest.mark.parametrize(("kind", "rule"), [("Adam", "optimizer-reset"), ("SGD", None)])
def test_a_new_optimizer_for_every_step_matters_if_it_has_state(kind, rule):
    model = mlp()
    with finds(rule, line="getattr(paddle.optimizer, kind)"):
        for batch in Blobs().batches(10):
            optimizer = getattr(paddle.optimizer, kind)(0.01, parameters=model.parameters())
            fit(model, optimizer, [batch])


@pytest.mark.parametrize(
    ("make", "stepped", "words"),
    [
        (lambda: schedules.LinearWarmup(0.01, 20, 0.0, 0.01), False, "was 0 in all 52 updates"),
        (lambda: schedules.LinearWarmup(0.01, 20, 1e-7, 0.01), False, "never stepped"),
        (lambda: schedules.StepDecay(0.01, 2, 0.1), True, "once for each epoch"),
        (lambda: schedules.PolynomialDecay(0.01, 5, end_lr=0.0), True, "from 0.01 to 0."),
        (lambda: 1e-8, False, "too small"),
        (lambda: -0.001, False, "was below 0"),
        (lambda: schedules.LinearWarmup(0.01, 500, 0.0, 0.01), True, None),
        (lambda: schedules.CosineAnnealingDecay(0.01, 52), True, None),
        (lambda: schedules.StepDecay(0.01, 30, 0.1), False, None),
    ],
)
def test_learning_rates(make, stepped, words):
    model, rate = mlp(), make()
    with finds(words and "learning-rate", words, every=20):
        fit(model, adam(model, rate), Blobs().batches(52), rate if stepped else None)


@pytest.mark.parametrize(("head", "rule"), [(0.1, "identical-units"), (None, None)])
def test_units_that_start_equal(head, rule):
    constant = nn.initializer.Constant
    model = nn.Sequential(
        nn.Linear(12, 8, constant(0.1)), nn.Tanh(), nn.Linear(8, 4, head and constant(head))
    )
    with finds(rule, "layer 0"):
        fit(model, adam(model), Blobs().batches(10))


def test_curves_equal_what_the_loop_computes_and_add_no_names():
    model, rate = mlp(), schedules.ExponentialDecay(0.1, 0.9)
    optimizer = paddle.optimizer.SGD(rate, parameters=model.parameters())
    weights = [model.first.weight, model.head.weight]
    expected = []
    with featscope.watch(model) as recording:
        for x, y in Blobs().batches(5):
            F.cross_entropy(model(x), y).backward()
            gradients = np.concatenate([p.grad.numpy().ravel() for p in model.parameters()])
            before = np.concatenate([weight.numpy().ravel() for weight in weights])
            optimizer.step()
            change = np.concatenate([weight.numpy().ravel() for weight in weights]) - before
            ratio = np.linalg.norm(change) / np.linalg.norm(before)
            expected.append([rate(), np.linalg.norm(gradients), ratio])
            optimizer.clear_grad()
            rate.step()

    curves = recording._reader.curves("train")
    names = ["learning rate", "gradient norm", "update ratio"]
    assert sorted(curves) == sorted(names)
    for curve, values in zip(map(curves.get, names), np.transpose(expected)):
        assert list(curve.steps) == [0, 1, 2, 3, 4]
        np.testing.assert_allclose(curve.values, values, rtol=1e-4)
    assert recording.names == ["input[input]", "first", "act", "head", "output", "loss"]
    assert "uncleared gradients" in recording._reader.checked()


def test_the_optimizers_and_layers_get_their_methods_back():
    owners = [paddle.optimizer.Optimizer, paddle.optimizer.AdamW, nn.Layer, paddle.Tensor]
    before = [dict(vars(owner)) for owner in owners]
    model = mlp()
    with featscope.watch():
        fit(model, adam(model), Blobs().batches(1))
    assert [dict(vars(owner)) for owner in owners] == before


def test_a_tanh_that_grows_sharp_while_the_loss_falls_is_fine():
    class Sharpen(nn.Layer):
        gain = 1.0

        def forward(self, x):
            self.gain += 0.3
            return x * self.gain

    model = mlp(Sharpen())
    with finds(None):
        fit(model, adam(model, 0.02), Blobs().batches(40))
        model.eval()
        model(Blobs().batch()[0])


@pytest.mark.parametrize(("used", "rule"), [(range(3, 9), None), ([19], "discarded-gradients")])
def test_batches_that_are_skipped_at_first_as_under_loss_scaling(used, rule):
    model = mlp()
    optimizer = adam(model)
    with finds(rule, "19 backward passes"):
        for step, (x, y) in enumerate(Blobs().batches(max(used) + 1)):
            optimizer.clear_grad()
            F.cross_entropy(model(x), y).backward()
            if step in used:
                optimizer.step()


def test_a_new_optimizer_for_each_task_that_starts_from_loaded_weights():
    model, start = mlp(), mlp().state_dict()
    with finds(None):
        for batch in Blobs().batches(9):
            model.set_state_dict(start)
            fit(model, adam(model), [batch])


def test_a_warm_up_by_epochs_in_its_first_epoch():
    model = mlp()
    with finds(None, every=20):
        fit(model, adam(model, schedules.LinearWarmup(0.01, 5, 0.002, 0.01)), Blobs().batches(52))


@pytest.mark.parametrize(("decay", "rule"), [(5.0, "weight-decay"), (0.05, None)])
def test_weight_decay(decay, rule):
    model = mlp()
    with finds(rule, "shrink towards 0", line="weight_decay=decay", every=2):
        optimizer = paddle.optimizer.SGD(0.05, parameters=model.parameters(), weight_decay=decay)
        fit(model, optimizer, Blobs().batches(52))


def test_the_unused_rows_of_an_embedding_may_decay():
    table = nn.Embedding(4000, 12)
    table.weight.set_value(paddle.randn([4000, 12]))
    model = nn.Sequential(table, mlp())
    with finds(None, every=2):
        optimizer = paddle.optimizer.Adam(0.05, parameters=model.parameters(), weight_decay=1e-5)
        # One bit of each label is noise, so the loss cannot halve.
        batches = ((y % 2, y) for _, y in Blobs().batches(60))
        fit(model, optimizer, batches)


def straight_through(x):
    class Round(paddle.autograd.PyLayer):
        forward = staticmethod(lambda context, x: x.round())
        backward = staticmethod(lambda context, gradient: gradient)

    return Round.apply(x)


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        (lambda p, y: F.mse_loss(p.argmax(1).astype("float32"), y[:, 0]), "argmax at"),
        (lambda p, y: F.binary_cross_entropy((p > 0.5).astype("float32"), y), "greater_than at"),
        (lambda p, y: F.mse_loss(p.round(), y), "round at"),
        (lambda p, y: F.binary_cross_entropy(y, p), "output as its labels"),
        (lambda p, y: nn.BCELoss()(y, p), "output first"),
        (lambda p, y: F.mse_loss(paddle.to_tensor(p.numpy()), y), "NumPy array at"),
        (lambda p, y: 1 + 0 * F.mse_loss(p + (p.round() - p).detach(), y), None),
        (lambda p, y: 0 * F.mse_loss(straight_through(p), y), None),
    ],
)
def test_what_keeps_the_gradient_from_the_loss_is_named_and_not_the_logging(loss, words):
    model = nn.Sequential(mlp(), nn.Sigmoid())
    optimizer = adam(model)
    with finds(words and "no-gradient", words):
        for x, y in Blobs().batches(3):
            answers = model(x)
            value = loss(answers, F.one_hot(y, 4))
            value.numpy(), (answers.argmax(1) == y).astype("float32").mean()
            value.backward()
            optimizer.step()
            optimizer.clear_grad()


def test_a_loss_that_has_the_wrong_sign():
    model = nn.Linear(12, 4)
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
    with finds("exploding", "Check its sign"):
        for x, y in Blobs().batches(8):
            (-F.mse_loss(model(x), F.one_hot(y, 4)) * 20).backward()
            optimizer.step()
            optimizer.clear_grad()
