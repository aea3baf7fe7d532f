"""Runs with nothing wrong give no finding. tests/demo checks the same of the demo's own run."""

import numpy as np
import pretrained
import pytest
from analysis.kit import MODES, dygraph_mode, noise, run, static_mode
from PIL import Image

import featscope
from featscope._demo.digits import draw_digits

both_modes = pytest.mark.parametrize("mode", ["static", "dygraph"])


def digits(steps, size):
    images, labels = draw_digits(steps * size, np.random.default_rng(0))
    return [{"x": x, "y": y} for x, y in zip(np.split(images, steps), np.split(labels, steps))]


def sentences(steps):
    """Padded rows of ids, each of which is its own label."""
    ids = np.random.RandomState(0).randint(1, 12, (steps, 8, 6))
    ids[:, :4, 4:] = 0
    return [{"x": batch, "y": batch} for batch in ids]


def train(mode, build, batches, rate=0.01):
    """Train with Adam under every rule, and return the losses of a run that has no finding."""
    declare = {name: [None, *array.shape[1:]] for name, array in batches[0].items()}
    options = {"grads": True, "params": True, "budget": "2MB"}
    outcome = run(mode, build, batches, rate=rate, optimizer="Adam", declare=declare, **options)
    assert outcome.findings == []
    assert any(name.endswith("@GRAD") for name in outcome.recording.names)
    return outcome.results


def assert_learns(losses):
    assert np.mean(losses[-3:]) < 0.7 * losses[0]


@pytest.mark.parametrize("mode", MODES)
def test_lenet(mode):
    def build(kit):
        first, second = kit.conv(1, 6, 5), kit.conv(6, 16, 5)
        norm, hidden, head = kit.batch_norm(16), kit.linear(256, 32), kit.linear(32, 10)

        def forward(x, y):
            x = kit.pool(kit.relu(norm(second(kit.pool(kit.relu(first(x)), 2)))), 2)
            return kit.cross_entropy(head(kit.relu(hidden(kit.reshape(x, [-1, 256])))), y)

        return forward

    assert_learns(train(mode, build, digits(40, 16)))


@pytest.mark.paddle(2, 3)
@both_modes
def test_transformer_with_masks(mode):
    def build(kit):
        nn = kit.nn
        words, head = kit.embedding(12, 16), kit.linear(16, 12)
        encoder = kit.keep(nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32), 2))

        def forward(x, y):
            future = kit.triu(kit.full([6, 6], float("-inf")), 1)
            padding = kit.unsqueeze(kit.cast(x == 0, "float32") * -1e9, [1, 2])
            return kit.cross_entropy(head(encoder(words(x), future + padding)), y)

        return forward

    assert_learns(train(mode, build, sentences(24)))


@pytest.mark.paddle(2, 3)
@both_modes
def test_lstm(mode):
    def build(kit):
        words, head = kit.embedding(12, 16, padding_idx=0), kit.linear(32, 12)
        lstm = kit.keep(kit.nn.LSTM(16, 16, 2, direction="bidirect"))
        return lambda x, y: kit.cross_entropy(head(lstm(words(x))[0]), y)

    assert_learns(train(mode, build, sentences(24), rate=0.03))


@pytest.mark.paddle(2, 3)
@both_modes
def test_u_net_that_grows_confident(mode):
    def build(kit):
        nn = kit.nn
        down, bottom, merge = (
            kit.keep(nn.Sequential(nn.Conv2D(*sizes, 3, padding=1), nn.BatchNorm(sizes[1], "relu")))
            for sizes in [(1, 4), (4, 8), (8, 4)]
        )
        up, head = kit.keep(nn.Conv2DTranspose(8, 4, 2, 2)), kit.conv(4, 1, 1)
        gate = kit.activation("sigmoid")

        def forward(x, y):
            skip = down(x)
            joined = kit.concat([up(bottom(kit.pool(skip, 2))), skip], 1)
            return kit.binary_cross_entropy(gate(head(merge(joined))), y)

        return forward

    batches = [{"x": one["x"], "y": np.float32(one["x"] > 0.5)} for one in digits(24, 2)]
    assert train(mode, build, batches, rate=0.1)[-1] < 0.1


@pytest.mark.paddle(2, 3)
def test_first_steps_of_mobilenet_v3():
    def build(kit):
        model = kit.keep(kit.paddle.vision.models.mobilenet_v3_small(scale=0.35, num_classes=10))
        return lambda x, y: kit.cross_entropy(model(kit.tile(x, [1, 3, 1, 1])), y)

    assert np.isfinite(train("dygraph", build, digits(7, 8), rate=0.001)).all()


@pytest.mark.parametrize("mode", MODES)
def test_regression_on_large_targets(mode):
    def build(kit):
        hidden, head = kit.linear(4, 16), kit.linear(16, 1)
        return lambda x, y: kit.square(head(kit.relu(hidden(x))) - y)

    rows = [noise(8, 4, seed=step) for step in range(60)]
    batches = [{"x": x, "y": 2e4 + 8e3 * x[:, :1]} for x in rows]
    assert_learns(train(mode, build, batches, rate=0.6))


def photographs(side):
    from skimage import data

    photos = [data.chelsea(), data.coffee(), data.astronaut(), data.rocket()]
    return [pretrained.preprocess(photo, side, side) for photo in photos]


@pytest.mark.pretrained
@pytest.mark.paddle(2, 3)
def test_pretrained_resnet_on_photographs_and_in_fine_tuning():
    with dygraph_mode() as kit:
        model = pretrained.resnet18()
        optimizer = kit.paddle.optimizer.SGD(1e-3, parameters=model.parameters())
        with featscope.watch(model, grads=True, samples=1) as recording:
            classes = [int(model(kit.to_tensor(photo)).argmax()) for photo in photographs(224)]
            model.train()
            batch = kit.to_tensor(np.concatenate(photographs(64)))
            for _ in range(2):
                kit.cross_entropy(model(batch), kit.to_tensor(classes)).backward()
                optimizer.step()
                optimizer.clear_grad()

    assert classes[0] == pretrained.EGYPTIAN_CAT
    assert (recording["relu"].at(0).values.max(axis=(0, 2, 3)) < 1e-4).any()  # some are dead
    assert (len(recording.streams), recording.findings) == (2, [])


@pytest.mark.pretrained
@pytest.mark.paddle(2, 3)
def test_pretrained_resnet_as_a_static_program():
    weights = pretrained.resnet18_weights()
    with static_mode() as (kit, static):
        model = kit.paddle.vision.models.resnet18()
        model.eval()
        logits = model(static.data("image", [None, 3, 224, 224]))
        place = kit.CPUPlace()
        static.Executor(place).run(static.default_startup_program())
        for name, parameter in model.state_dict().items():
            static.global_scope().find_var(parameter.name).get_tensor().set(weights[name], place)
        recording = featscope.fetch(static.default_main_program(), pretrained.cat())

        assert recording[logits].last.values.argmax() == pretrained.EGYPTIAN_CAT
        assert recording.findings == []


@pytest.mark.models
@pytest.mark.paddle(2, 3)
@pytest.mark.parametrize(
    ("name", "size", "mean", "std"),
    [
        ("ppocrv3_det", (192, 384), pretrained.MEAN, pretrained.STD),
        ("ppocr_cls", (48, 192), 0.5, 0.5),
    ],
)
@pytest.mark.parametrize("picture", ["page", "chelsea"])
def test_pp_ocr_with_and_without_text(models, tmp_path, name, size, mean, std, picture):
    from skimage import data

    Image.fromarray(getattr(data, picture)()).convert("RGB").save(tmp_path / "picture.png")
    image = featscope.read_image(tmp_path / "picture.png", size=size, mean=mean, std=std)
    recording = featscope.fetch(models / name, image)

    assert len(recording.names) > 180
    assert recording.findings == []
