"""Precisions, training runs, ports and other versions of Paddle."""

from pathlib import Path

import numpy as np
import pytest
from compare import subjects
from compare.subjects import IMAGES, words

import featscope

pytestmark = pytest.mark.paddle(2, 3)

FEW = IMAGES[:, :, :9, :9]


@pytest.fixture(scope="module")
def deep():
    model = subjects.resnet(50)
    return model, featscope.fetch(model, IMAGES[:1])


def compute_in(dtype, monkeypatch):
    """What AMP does to convolutions. Paddle's own `auto_cast` is switched off on a CPU."""
    from paddle import nn

    def rounded(tensor):
        return tensor.astype(dtype).astype("float32")

    def convolve(layer, x):
        settings = {"stride": layer._stride, "padding": layer._padding}
        return nn.functional.conv2d(rounded(x), rounded(layer.weight), **settings).astype(dtype)

    normalise = nn.BatchNorm2D.forward
    monkeypatch.setattr(nn.Conv2D, "forward", convolve)
    monkeypatch.setattr(nn.BatchNorm2D, "forward", lambda bn, x: normalise(bn, x.astype("float32")))


@pytest.mark.parametrize(("dtype", "fault"), [("float16", 1.1), ("bfloat16", 1.6)])
def test_mixed_precision_through_fifty_layers(deep, dtype, fault, monkeypatch):
    model, exact = deep
    compute_in(dtype, monkeypatch)
    half = featscope.fetch(model, IMAGES[:1])
    assert half["layer4.2.conv3"].last.dtype == dtype
    assert featscope.compare(exact, half).first is None
    assert featscope.compare(exact, half, rtol=1e-5).first.a == "conv1"
    with subjects.changed(model.layer4[1].conv2.weight, lambda weight: weight * fault):
        wrong = featscope.fetch(model, IMAGES[:1])
    assert featscope.compare(exact, wrong).first.a == "layer4.1.conv2"


def test_rounding_through_fifty_layers_is_no_difference(deep):
    _, single = deep
    model, images = subjects.resnet(50), IMAGES[:1].astype("float64")
    model.to(dtype="float64")
    comparison = featscope.compare(single, featscope.fetch(model, images))
    assert comparison.first is None and len(comparison.rows) > 150
    assert comparison.rows[-1].max_abs > 0
    with subjects.changed(model.layer4[2].conv3.weight, lambda weight: weight * 1.001):
        wrong = featscope.fetch(model, images)
    assert featscope.compare(single, wrong).first.a == "layer4.2.conv3"


def train(*, slip_at=None, **options):
    import paddle

    model = subjects.small()
    model.train()
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
    with featscope.watch(model, **options) as rec:
        for step in range(12):
            loss = model(paddle.to_tensor(FEW * (1 + step))).square().mean()
            loss.backward()
            optimizer.set_lr(0.2 if step == slip_at else 0.1)
            optimizer.step()
            optimizer.clear_grad()
    return rec


def test_two_training_runs_part_at_a_step():
    first = train(grads=True)
    assert "at all 12 steps" in words(featscope.compare(first, train(grads=True)))
    slipped = train(slip_at=6, grads=True)
    comparison = featscope.compare(first, slipped)
    assert comparison.first.a == "0"
    assert "at step 7" in words(comparison) and "Every step up to 6 agrees." in words(comparison)
    assert featscope.compare(first, slipped, step=6).first is None
    with pytest.raises(featscope.FeatscopeError, match="Neither side has step 40"):
        featscope.compare(first, slipped, step=40)


def test_summaries_stand_in_for_values():
    comparison = featscope.compare(train(samples=0), train(slip_at=6, samples=0))
    assert comparison.first.a == "0" and np.isnan(comparison.first.cosine)
    assert "at step 7" in words(comparison)
    assert "Only summaries were compared" in words(comparison)


def test_a_recording_agrees_with_its_own_export(tmp_path):
    rec = train(samples=1, params=True)
    rec.export(tmp_path / "last.npz")
    comparison = featscope.compare(rec, tmp_path / "last.npz")
    assert comparison.first is None and comparison.unmatched == ([], [])


def test_a_port_against_arrays_from_another_framework():
    model = subjects.transformer()
    state = {name: value.numpy() for name, value in model.state_dict().items()}
    x = subjects.TOKENS

    def linear(name):
        return x @ state[f"{name}.weight"] + state[f"{name}.bias"]

    rec = featscope.fetch(model, x)
    theirs = {"input": x, "module.self_attn.q_proj": linear("self_attn.q_proj")}
    theirs["keys"] = linear("self_attn.k_proj")
    comparison = featscope.compare(rec, theirs)
    assert comparison.first is None and comparison.unmatched[1] == ["keys"]
    assert featscope.compare(rec, theirs, pairs={"self_attn.k_proj": "keys"}).first is None
    assert featscope.compare(rec, theirs, pairs={"self_attn.v_proj": "keys"}).first.b == "keys"
    with pytest.raises(featscope.FeatscopeError, match=r"Closest: self_attn\.k_proj"):
        featscope.compare(rec, theirs, pairs={"self_attn.kproj": "keys"})


@pytest.mark.parametrize("version", ["2.6", "3.3"])
def test_a_recording_from_another_paddle(version):
    """Each file is `fetch(export(small(), FEW, ...), FEW).save(...)` on that version."""
    saved = Path(__file__).with_name(f"paddle-{version}.featscope")
    model = subjects.small()
    comparison = featscope.compare(featscope.fetch(model, FEW), saved)
    assert comparison.first is None and comparison.unmatched[0] == []
    model[1].bias.set_value(model[1].bias + 0.01)
    assert featscope.compare(featscope.fetch(model, FEW), saved).first.a == "1"
    assert featscope.compare(saved.with_name("paddle-2.6.featscope"), saved).first is None


def test_two_ranks(python, tmp_path):
    script = """
        import os, paddle, featscope
        from compare import subjects
        for rank in 0, 1:
            os.environ.update(PADDLE_TRAINER_ID=str(rank), PADDLE_TRAINERS_NUM="2")
            model = subjects.small()
            with featscope.watch(model, params=True, path="run.featscope"):
                model(paddle.to_tensor(subjects.IMAGES[rank : rank + 1]))
    """
    python(script, env={"PYTHONPATH": str(Path(__file__).parents[1])})
    ranks = [featscope.load(tmp_path / "run.featscope", rank=rank) for rank in (0, 1)]
    comparison = featscope.compare(*ranks)
    assert comparison.inputs_differ
    assert "They look like different data." in words(comparison)
    assert "The recorded parameters agree" in words(comparison)
