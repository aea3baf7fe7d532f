"""Failures whose cause lies before the op that raised, or in no op at all."""

import numpy as np
import pytest
from analysis.kit import dygraph_mode
from failures.crashing import classifier, failure_of, floats, line_of, model

import featscope

pytestmark = pytest.mark.paddle(2, 3)


def lacking(failure, *expected):
    return [words for words in expected if words not in failure.message] and failure.message


def after_linear(function, *shape):
    def program(paddle):
        linear = paddle.nn.Linear(shape[-1], shape[-1])
        net = model(paddle, lambda self, x: function(paddle, self.linear(x)), linear=linear)
        net(paddle.ones(shape))

    return failure_of(program)


@pytest.mark.parametrize("squash", [lambda x: x.flatten(), lambda x: x.reshape([1, -1])])
def test_a_batch_that_was_merged_into_the_features(squash):
    def program(paddle):
        net = model(paddle, lambda self, x: self.fc(squash(x)), fc=paddle.nn.Linear(108, 5))
        net(paddle.ones([4, 3, 6, 6]))

    failure = failure_of(program)
    assert not lacking(failure, "merged the batch of 4", "which is what the layer takes")
    assert "flatten(1)" in failure.message
    assert "An input of" not in failure.message


def test_a_reshape_that_made_more_rows_fails_in_the_loss():
    def program(paddle):
        layers = {"conv": paddle.nn.Conv2D(1, 4, 3), "fc": paddle.nn.Linear(64, 5)}
        net = model(paddle, lambda self, x: self.fc(self.conv(x).reshape([-1, 64])), **layers)
        scores = net(paddle.ones([2, 1, 10, 10]))
        paddle.nn.functional.cross_entropy(scores, paddle.to_tensor([0, 1]))

    failure = failure_of(program)
    assert not lacking(failure, "batch of 2 became 8 rows", "256 values, not 64", "input of 6x6")


def test_merging_the_batch_with_time_is_not_blamed_for_a_wrong_width():
    def program(paddle):
        net = model(paddle, lambda self, x: self.fc(x.reshape([-1, 7])), fc=paddle.nn.Linear(8, 5))
        net(paddle.ones([4, 3, 7]))

    message = failure_of(program).message
    assert "7 against 8" in message
    assert "batch" not in message


@pytest.mark.parametrize(
    ("function", "shape", "expected"),
    [
        (lambda _, x: x.reshape([4, 12]), (3, 3, 4), "batch size of 4 written into it"),
        (lambda _, x: x.squeeze().sum(axis=1), (1, 1, 4), "removed the batch axis too"),
        (lambda _, x: x.flatten(1).transpose([0, 2, 1]), (2, 3, 4), "2 axes since flatten"),
        (lambda _, x: x.sum(axis=3), (2, 3, 4), "There is no axis 3 in linear (2, 3, 4)"),
        (lambda p, x: p.topk(x, 5), (2, 3), "The 3 comes from linear"),
        (lambda p, x: p.nn.functional.pixel_shuffle(x, 2), (1, 6, 2, 2), "divided by 4"),
        (lambda p, x: x + p.ones([3, 5]), (3, 2, 5, 5), "Reshaped to (3, 1, 1, 5)"),
        (lambda _, x: x[:, 7], (2, 5), "The 5 comes from linear"),
        (lambda _, x: float(x), (2, 5), "x is linear, (2, 5) float32"),
    ],
)
def test_a_setting_that_does_not_fit_its_tensor(function, shape, expected):
    assert not lacking(after_linear(function, *shape), expected)


@pytest.mark.parametrize(
    ("values", "classes", "expected"),
    [
        ([0, 255], 2, ["values 0 and 255", "Turn 255 into 1"]),
        ([0, 128, 255], 3, ["values 0, 128 and 255", "map each value to one of 0 to 2"]),
        ([0, 1, 2, 255], 3, ["set ignore_index=255"]),
        ([0, 1, 3, 4], 3, ["at least 5 outputs"]),
        ([0, 1, 2, 7], 3, ["no class 7, correct those labels", "at least 8 outputs"]),
    ],
)
def test_the_distinct_labels(values, classes, expected):
    labels = np.zeros((6, 4, 4), "int64")
    labels[5, 0, : len(values)] = values

    def program(paddle):
        scores = paddle.nn.Conv2D(1, classes, 1)(paddle.ones([6, 1, 4, 4]))
        paddle.nn.functional.cross_entropy(scores, paddle.to_tensor(labels), axis=1)

    failure = failure_of(program)
    assert not lacking(failure, *expected)
    assert failure.sample == 5 and "computed by" not in failure.message


@pytest.mark.parametrize("every", [1, 100])
@pytest.mark.parametrize(
    "join",
    [
        lambda p, rows, labels: p.stack([rows, labels], axis=-1),
        lambda p, rows, labels: p.concat([rows.unsqueeze(2), labels.unsqueeze(2)], axis=2),
        lambda p, rows, labels: p.stack([rows, labels], axis=2).astype("int32").reshape([8, 2]),
    ],
    ids=["stack", "concat", "stack and move"],
)
def test_a_bad_index_is_traced_to_its_own_part_of_the_coordinates(every, join):
    def program(paddle):
        def forward(self, x, labels):
            rows = paddle.arange(4).unsqueeze(1).tile([1, 2])
            return paddle.gather_nd(self.fc(x), join(paddle, rows, labels))

        net, labels = model(paddle, forward, fc=paddle.nn.Linear(3, 2)), np.ones((4, 2), "int64")
        for step in range(5):
            labels[3] = 2 if step == 4 else 0
            with paddle.no_grad():
                net(paddle.ones([4, 3]), paddle.to_tensor(labels))

    failure = failure_of(program, every=every)
    told = "Index 2 at position [3, 0] of input[1] is", "2 of 8 are", "Chain: input[1] (4, 2) ->"
    assert not lacking(failure, *told)
    assert (failure.step, failure.sample) == (4, 3)


@pytest.mark.parametrize(
    ("rows", "head", "value", "expected"),
    [
        (2000, lambda p, x: p.sqrt(p.nn.functional.sigmoid(x)), np.nan, "holds NaN"),
        (2000, lambda p, x: x, 7.0, "runs from 7 to 7"),
        (1 << 22, lambda p, x: p.concat([p.nn.functional.sigmoid(x)]), np.nan, "holds NaN"),
        (1 << 22, lambda p, x: x, 7.0, "If it holds logits, apply a sigmoid"),
    ],
)
def test_many_values_that_are_no_probabilities(rows, head, value, expected):
    def program(paddle):
        net = model(paddle, lambda self, x: head(paddle, self.act(x)), act=paddle.nn.PReLU())
        scores = net(paddle.full([rows, 2], value)).reshape([-1])
        paddle.nn.functional.binary_cross_entropy(scores, paddle.ones_like(scores))

    assert not lacking(failure_of(program), expected)


@pytest.mark.parametrize(
    ("stride", "labels", "axis", "expected"),
    [
        (2, (2, 16, 16), 1, "8 against 16"),
        (1, (2, 16, 16), -1, "Tell the loss axis=1"),
        (1, (2, 3, 16, 16), 1, "looks like a colour picture"),
    ],
)
def test_labels_that_do_not_fit_a_map_of_scores(stride, labels, axis, expected):
    def program(paddle):
        scores = paddle.nn.Conv2D(3, 2, 3, stride, 1)(paddle.ones([2, 3, 16, 16]))
        paddle.nn.functional.cross_entropy(scores, paddle.zeros(labels, "int64"), axis=axis)

    assert not lacking(failure_of(program), expected)


def test_a_sequence_that_is_longer_than_the_table_of_positions():
    def program(paddle):
        words, table = paddle.nn.Embedding(9, 4), paddle.ones([1, 16, 4])
        net = model(paddle, lambda self, ids: self.words(ids) + table[:, :20], words=words)
        net(paddle.ones([2, 20], "int64"))

    assert not lacking(failure_of(program), "20 comes from input[0]", "An input of length 16")


def test_a_nan_on_a_skipped_step_that_fails_is_not_blamed_on_the_selection():
    with dygraph_mode() as kit, featscope.watch(every=100) as rec:
        paddle, nn = kit.paddle, kit.paddle.nn

        def forward(self, x):
            hidden = self.body(x)
            return nn.functional.binary_cross_entropy(hidden, paddle.ones_like(hidden))

        net = model(paddle, forward, body=nn.Sequential(nn.Linear(3, 2), nn.Sigmoid()))
        with pytest.raises(ValueError), paddle.no_grad():
            for step in range(5):
                net.body[0].bias.set_value(floats(2) * (np.nan if step == 4 else 0))
                net(paddle.ones([4, 3]))
    (finding,) = rec.findings
    assert finding.step == rec.failure.step == 4 and "Watch with every=1" in finding.message


def test_a_write_to_the_models_output():
    def program(paddle):
        scores = paddle.nn.Sequential(paddle.nn.Linear(6, 3), paddle.nn.Softmax())(
            paddle.ones([2, 6])
        )
        scores[0] = 0.0
        scores.mean().backward()

    assert line_of(failure_of(program), __file__) == "scores[0] = 0.0"


@pytest.mark.parametrize("every", [1, 5])
def test_the_line_of_an_in_place_write(every):
    def forward(self, x, write):
        hidden = self.act(self.first(x))
        other = hidden * 2
        other[0] = 1.0
        if write:
            hidden[:, :2] = 0.0
        return self.second(hidden) + other.sum()

    def program(paddle):
        nn = paddle.nn
        net = model(paddle, forward, first=nn.Linear(6, 8), act=nn.ReLU(), second=nn.Linear(8, 2))
        for write in (False, True):
            net(paddle.ones([4, 6]), write).mean().backward()

    failure = failure_of(program, every=every)

    assert failure.step == 1
    assert not lacking(failure, "overwrote act in place", "hidden[:, :2] = 0.0")
    assert line_of(failure, __file__) == "hidden[:, :2] = 0.0"
    assert "other[0]" not in failure.message


def test_a_state_that_is_carried_into_the_next_backward_pass():
    def program(paddle):
        cell, state = paddle.nn.GRUCell(6, 6), None
        for _ in range(2):
            output, state = cell(paddle.ones([4, 6]), state)
            output.mean().backward()

    assert not lacking(failure_of(program), "an earlier backward()", "detach()")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (lambda paddle: floats(4, 6), "NumPy array (4, 6). Convert it with paddle.to_tensor"),
        (lambda paddle: [paddle.ones([4, 6]), paddle.ones([4])], "a list of 2 items"),
        (lambda paddle: paddle.ones([4, 6], "float64"), 'with astype("float32")'),
    ],
)
def test_an_input_of_the_wrong_type(given, expected):
    assert not lacking(failure_of(lambda paddle: classifier(paddle)(given(paddle))), expected)


def test_running_out_of_memory_names_the_largest_tensors():
    failure = after_linear(lambda paddle, x: x.tile([4, 1]).tile([1 << 20, 1 << 20]), 250, 100)
    assert "The memory ran out" in failure.message
    largest = failure.message.split("The largest:\n")[1].splitlines()[0]
    assert largest.startswith("  tile_0 (1000, 100): 400 kB, from tile at test_causes.py")


def test_an_assert_outside_the_model_says_where_the_size_came_from():
    def program(paddle):
        net, target = classifier(paddle), paddle.ones([4, 5])
        for _ in range(2):
            scores = net(paddle.ones([4, 6]))
        assert scores.shape == target.shape

    failure = failure_of(program)
    assert (failure.step, failure.stream) == (1, "train")
    assert not lacking(failure, "target.shape is (4, 5)", "whose weight is 2.weight (8, 3)")


def test_looking_at_the_line_runs_none_of_the_users_code():
    calls = []

    class Settings:
        @property
        def size(self):
            calls.append("size")
            return 3

        def __getitem__(self, key):
            calls.append(key)
            return 4

    def program(paddle):
        settings, token = Settings(), "hunter2"
        if settings.size != settings["size"] or not token:
            raise ValueError("no")

    assert "hunter2" not in failure_of(program).message
    assert calls == ["size", "size"]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda nn, out, y: nn.functional.cross_entropy(out, y.astype("float32")), '"int64"'),
        (lambda nn, out, y: nn.CrossEntropyLoss(out, y), "a layer, and not its result"),
        (lambda nn, out, y: nn.CrossEntropyLoss(reduction="none")(out, y).item(), "Reduce it"),
    ],
)
def test_a_loss_that_is_used_wrongly(loss, expected):
    def program(paddle):
        scores = classifier(paddle)(paddle.ones([4, 6]))
        loss(paddle.nn, scores, paddle.zeros([4], "int64")).backward()

    assert not lacking(failure_of(program), expected)
