"""A fault at a known place is named exactly, between two models and against an export."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from compare import subjects
from compare.subjects import IMAGES, TOKENS, changed, words

import featscope

pytestmark = pytest.mark.paddle(2, 3)


class Subject:
    def __init__(self, model, inputs, folder):
        self.model, self.inputs = model, inputs
        self.path = subjects.export(model, inputs, folder / "model")
        self.sides = {
            "dygraph": featscope.fetch(model, inputs),
            "export": featscope.fetch(self.path, inputs),
        }

    def against(self, side, inputs=None):
        now = featscope.fetch(self.model, self.inputs if inputs is None else inputs)
        return featscope.compare(now, self.sides[side])


@pytest.fixture(scope="module")
def resnet(tmp_path_factory):
    return Subject(subjects.resnet(), IMAGES, tmp_path_factory.mktemp("resnet"))


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    return Subject(subjects.transformer(), TOKENS, tmp_path_factory.mktemp("transformer"))


@pytest.fixture(params=["dygraph", "export"])
def side(request):
    return request.param


@contextmanager
def training(model):
    model.train()
    yield
    model.eval()


def test_unchanged_models_agree(resnet, transformer, side):
    for subject in resnet, transformer:
        comparison = subject.against(side)
        assert comparison.first is None and not comparison.inputs_differ
        assert not any(row.differs for row in comparison.rows)
        assert comparison.unmatched[0] == []
        assert min(row.cosine for row in comparison.rows) > 0.999999


def test_either_side_may_come_first(resnet):
    forward = featscope.compare(resnet.sides["dygraph"], resnet.sides["export"])
    backward = featscope.compare(resnet.sides["export"], resnet.sides["dygraph"])
    assert {(row.a, row.b) for row in forward.rows} == {(row.b, row.a) for row in backward.rows}
    assert forward.unmatched == backward.unmatched[::-1]


def test_a_changed_epsilon(resnet, transformer, side, monkeypatch):
    monkeypatch.setattr(resnet.model.layer3[1].bn1, "_epsilon", 1e-3)
    comparison = resnet.against(side)
    assert comparison.first.a == "layer3.1.bn1"
    assert "Its epsilon is 0.001 in a, and 1e-05 in b." in words(comparison)

    monkeypatch.setattr(transformer.model.norm1, "_epsilon", 1e-12)
    assert transformer.against(side).first.a == "norm1"


def test_a_missing_eval(resnet, transformer, side):
    for subject, first in (resnet, "bn1"), (transformer, "dropout1"):
        with training(subject.model):
            comparison = subject.against(side)
        assert comparison.first.a in (first, "self_attn.out_proj")
        assert "Call model.eval() first." in words(comparison)


def test_one_wrong_weight(resnet, transformer, side):
    def nudge(values):
        values[(5, 3, 1, 1)[: values.ndim]] += 0.05
        return values

    with changed(resnet.model.layer2[0].downsample[0].weight, lambda w: w + (w == w.max()) * 0.05):
        assert resnet.against(side).first.a == "layer2.0.downsample.0"
    with changed(resnet.model.layer2[1].conv2.weight, nudge):
        comparison = resnet.against(side)
    assert comparison.first.a == "layer2.1.conv2"
    assert "in channel 5 of 128" in words(comparison)
    assert "layer2.1.conv2.weight" in words(comparison)

    with changed(transformer.model.linear2.weight, nudge):
        comparison = transformer.against(side)
    assert comparison.first.a == "linear2"
    assert "in channel 3 of 16" in words(comparison)


def test_a_transposed_square_weight(resnet, transformer, side):
    with changed(resnet.model.layer1[1].conv1.weight, lambda w: w.swapaxes(0, 1)):
        assert resnet.against(side).first.a == "layer1.1.conv1"
    for name in "q_proj", "k_proj", "v_proj", "out_proj":
        with changed(getattr(transformer.model.self_attn, name).weight, np.transpose):
            assert transformer.against(side).first.a == f"self_attn.{name}"


def test_swapped_colour_channels(resnet, side):
    comparison = resnet.against(side, IMAGES[:, ::-1])
    assert comparison.inputs_differ and comparison.first.a == "input[x]"
    assert "one is RGB, the other BGR" in words(comparison)


def test_the_row_has_the_error_and_cosine_that_numpy_gives(resnet):
    with changed(resnet.model.fc.weight, lambda w: np.roll(w, 1, 0)):
        now = featscope.fetch(resnet.model, IMAGES)
    row = featscope.compare(now, resnet.sides["dygraph"]).first
    a, b = (rec["fc"].last.values.ravel().astype(float) for rec in (now, resnet.sides["dygraph"]))
    assert (row.a, row.b) == ("fc", "fc")
    assert row.max_abs == pytest.approx(np.abs(a - b).max())
    assert row.cosine == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def test_recorded_parameters_name_the_weight_itself(transformer):
    select = ["*", "*.weight"]
    before = featscope.fetch(transformer.model, TOKENS, select)
    with changed(transformer.model.self_attn.v_proj.weight, np.transpose):
        comparison = featscope.compare(before, featscope.fetch(transformer.model, TOKENS, select))
    assert comparison.first.a == "self_attn.v_proj.weight"
    assert "b is the transpose of a." in words(comparison)


def test_another_activation(transformer, side, monkeypatch):
    import paddle

    monkeypatch.setattr(transformer.model, "activation", paddle.nn.functional.gelu)
    assert transformer.against(side).first.a == "dropout"


def test_a_predictor_with_and_without_optimisation(resnet):
    from exported.exports import predictor_of

    prefix = Path(resnet.path)
    graph = next(filter(Path.exists, map(prefix.with_suffix, (".json", ".pdmodel"))))
    plain, fused = (
        featscope.fetch(predictor_of(graph, optimise=on, onednn=False), IMAGES)
        for on in (False, True)
    )
    for reference in plain, resnet.sides["dygraph"]:
        comparison = featscope.compare(reference, fused)
        assert comparison.first is None and len(comparison.rows) > 25
    with changed(resnet.model.layer3[0].conv2.weight, lambda w: w * 1.01):
        found = featscope.compare(featscope.fetch(resnet.model, IMAGES), fused).first
    # Where the batch norm was folded into the convolution, only their result can be seen.
    assert found.a in ("layer3.0.conv2", "layer3.0.bn2")


@pytest.mark.paddle(3)
def test_the_two_export_formats(resnet, python, tmp_path):
    python(
        "from compare import subjects as s; s.export(s.resnet(), s.IMAGES, './old')",
        env={"FLAGS_enable_pir_api": "0", "PYTHONPATH": str(Path(__file__).parents[1])},
    )
    old = featscope.fetch(tmp_path / "old.pdmodel", IMAGES)
    for new in resnet.sides.values():
        comparison = featscope.compare(new, old)
        assert comparison.first is None and len(comparison.rows) >= 60
    with changed(resnet.model.layer4[0].conv2.weight, lambda w: w.swapaxes(0, 1)):
        now = featscope.fetch(resnet.model, IMAGES)
    assert featscope.compare(now, old).first.a == "layer4.0.conv2"


def test_different_models_are_an_error(resnet, transformer):
    with pytest.raises(featscope.FeatscopeError, match="Nothing could be matched"):
        featscope.compare(resnet.sides["export"], transformer.sides["export"])
