"""Real exported models, against Paddle's own Predictor."""

import shutil

import numpy as np
import pytest
from exported.exports import assert_agrees, assert_close, predict, predictor_of
from PIL import Image, ImageDraw

import featscope

pytestmark = pytest.mark.models


@pytest.fixture
def text(tmp_path):
    image = Image.new("L", (96, 24), 255)
    ImageDraw.Draw(image).text((4, 6), "Feature maps", fill=0)
    image.save(tmp_path / "text.png")
    return tmp_path / "text.png"


@pytest.mark.paddle(2, 3)
@pytest.mark.parametrize(("name", "size"), [("ppocrv3_det", (32, 128)), ("ppocr_cls", (48, 192))])
def test_pp_ocr(models, text, name, size):
    image = featscope.read_image(text, size=size, mean=0.5, std=0.5)
    reference = featscope.fetch(models / name, image)
    assert len(reference.names) > 180 and not reference.skipped and not reference.findings
    predictor = predictor_of(models / name / "inference.pdmodel")
    with featscope.watch(predictor) as recording:
        (output,) = predict(predictor, image)
    assert output.max() > 0.9  # It finds text, or is sure which way up the text is.
    assert_close(reference[reference.names[-1]].last.values, output)
    assert len(recording.names) > 80 and len(recording.skipped) > 80
    assert_agrees(recording, reference)


@pytest.mark.paddle(2, 3)
def test_a_model_with_a_file_for_each_weight(models, text):
    image = featscope.read_image(text, size=12)
    predictor = predictor_of(models / "fluid_pnet" / "__model__")
    with featscope.watch(predictor, samples=None) as recording:
        outputs = predict(predictor, image)
    reference = featscope.fetch(models / "fluid_pnet", text)
    for name, output in zip(predictor.get_output_names(), outputs):
        assert_close(reference[name].last.values, output)
    assert_agrees(recording, reference)
    # Its convolutions lack attributes that today's backward kernels ask for.
    differentiated = featscope.fetch(models / "fluid_pnet", text, grads=("conv3.tmp_0", 0))
    assert differentiated["image"].grad.last.std > 0


@pytest.mark.paddle
def test_faults_in_a_file_for_each_weight(models, tmp_path):
    folder, image = tmp_path / "pnet", np.ones((3, 12, 12))
    shutil.copytree(models / "fluid_pnet", folder, copy_function=shutil.copyfile)
    folder.chmod(0o700)
    recording = featscope.fetch(folder / "conv1.w_0", image)
    assert {(2,), (4,), (10,)} <= {recording[name].last.shape for name in recording.names}
    shutil.copy(folder / "conv2.w_0", folder / "conv1.w_0")
    with pytest.raises(featscope.FeatscopeError, match=r"declares conv1.w_0 as \(10, 3, 3, 3\)"):
        featscope.fetch(folder, image)
    (folder / "conv3.b_0").unlink()
    with pytest.raises(featscope.FeatscopeError, match=r"1 of the 15 weight files .* conv3.b_0"):
        featscope.fetch(folder, image)


@pytest.mark.parametrize(
    ("graph", "size", "last"),
    [
        pytest.param("ppocrv5_mobile_det.json", 64, (1, 1, 64, 64), marks=pytest.mark.paddle(3)),
        pytest.param("slanet.pdmodel", 488, (1, 96, 16, 16), marks=pytest.mark.paddle(2, 3)),
    ],
)
def test_a_graph_alone_has_shapes_and_nothing_more(models, graph, size, last):
    path = models / "graph_only" / graph
    assert last in featscope.shapes(path, (1, 3, size, size)).values()
    with pytest.raises(featscope.FeatscopeError, match=r"weights .* are missing"):
        featscope.fetch(path, np.zeros((1, 3, size, size)))
