"""Models that differ in their structure, and agreements that do not cover everything."""

import numpy as np
import pytest
from compare import subjects
from compare.subjects import TOKENS, words

import featscope
from featscope._cli import main

pytestmark = pytest.mark.paddle(2, 3)

ROWS = TOKENS[0]


def forked(*, right_first=False, activation="relu"):
    from paddle import nn

    class Forked(nn.Layer):
        def __init__(self):
            super().__init__()
            self.activate, self.right_first = getattr(nn.functional, activation), right_first
            self.left, self.right, self.head = nn.Linear(16, 4), nn.Linear(16, 4), nn.Linear(8, 2)

        def forward(self, x):
            import paddle

            x = self.activate(x)
            if self.right_first:
                right, left = self.right(x), self.left(x)
            else:
                left, right = self.left(x), self.right(x)
            return self.head(paddle.concat([left, right], 1))

    return subjects.seeded(Forked())


def stack(depth):
    from paddle import nn

    blocks = [nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in range(depth)]
    return subjects.seeded(nn.Sequential(*blocks))


def test_branches_may_run_in_either_order(tmp_path):
    model = forked()
    reordered = featscope.fetch(
        subjects.export(forked(right_first=True), ROWS, tmp_path / "m"), ROWS
    )
    assert featscope.compare(featscope.fetch(model, ROWS), reordered).first is None
    with subjects.changed(model.right.weight, np.negative):
        assert featscope.compare(featscope.fetch(model, ROWS), reordered).first.a == "right"


def test_another_function_in_the_same_place_is_named():
    a, b = (featscope.fetch(forked(activation=f), ROWS, ["*", "op:*"]) for f in ("relu", "gelu"))
    first = featscope.compare(a, b).first
    assert (first.a, first.b) == ("relu_0", "gelu_0")


@pytest.mark.parametrize("select", [None, ["*", "op:*"]])
@pytest.mark.parametrize("act", ["relu", "sigmoid", "hard_swish", "swish"])
def test_a_batch_norm_with_its_activation_built_in(tmp_path, act, select):
    from paddle import nn

    parts = nn.Conv2D(3, 4, 3), nn.BatchNorm(4, act=act), nn.Conv2D(4, 2, 3)
    model, images = subjects.seeded(nn.Sequential(*parts)), subjects.IMAGES
    exported = featscope.fetch(subjects.export(model, images, tmp_path / "m"), images)
    assert featscope.compare(featscope.fetch(model, images, select), exported).first is None
    with subjects.changed(model[1].bias, np.negative):
        first = featscope.compare(featscope.fetch(model, images, select), exported).first
        assert first.a == ("1.batch_norm_0" if select else "1")


def test_the_advice_for_a_suspect_parameter_finds_each_one(tmp_path):
    from paddle import ParamAttr, nn

    # Paddle then gives the statistics the names that it would have given to these two.
    renamed = nn.BatchNorm2D(4, weight_attr=ParamAttr("gamma"), bias_attr=ParamAttr("beta"))
    parts = nn.Conv2D(3, 4, 3, 4), renamed, nn.BatchNorm(4, act="tanh"), nn.GroupNorm(2, 4)
    model, images = subjects.seeded(nn.Sequential(*parts)), subjects.IMAGES
    prefix, advised = subjects.export(model, images, tmp_path / "m"), ["*", "op:parameter"]
    exported = featscope.fetch(prefix, images, advised)

    def compared(select):
        return featscope.compare(featscope.fetch(model, images, select), exported)

    assert compared(advised).first is None
    for name, parameter in model.named_parameters():
        with subjects.changed(parameter, lambda values: values * 1.5):
            assert 'select ["*", "op:parameter"] on both sides' in words(compared(None))
            assert compared(advised).first.a == name


def test_a_missing_last_block_leaves_the_others_paired_by_name():
    comparison = featscope.compare(*(featscope.fetch(stack(depth), ROWS) for depth in (3, 2)))
    assert comparison.first.a == "output"
    assert comparison.unmatched == (["2.0", "2.1"], [])


def test_an_agreement_says_what_it_does_not_cover():
    import paddle

    def run(steps):
        with featscope.watch(model) as rec:
            for _ in range(steps):
                model(paddle.to_tensor(ROWS))
        return rec

    model = stack(1)
    said = words(featscope.compare(run(2), run(5)))
    assert "Values were compared for 4 samples" in said
    assert "b has 3 steps that the other side does not." in said


def test_a_run_that_failed_does_not_agree(tmp_path, capsys):
    from paddle import nn

    model, paths = forked(), [str(tmp_path / f"{label}.featscope") for label in "ab"]
    featscope.fetch(model, ROWS).save(paths[0])
    model.head = nn.Linear(9, 2)
    with pytest.raises(ValueError, match="dim") as raised:
        featscope.fetch(model, ROWS)
    raised.value.recording.save(paths[1])
    assert main(["compare", *paths]) == 1
    assert "Only b failed, in linear at step 0." in capsys.readouterr().out
    assert main(["compare", paths[1], paths[1]]) == 0
