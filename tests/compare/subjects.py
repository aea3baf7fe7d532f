"""Models whose weights come from NumPy, so that every process and Paddle builds the same."""

import copy
from contextlib import contextmanager

import numpy as np

IMAGES = np.random.default_rng(0).uniform(size=(2, 3, 64, 64)).astype("float32")
TOKENS = np.random.default_rng(1).standard_normal((2, 6, 16)).astype("float32")


def seeded(model):
    random = np.random.default_rng(2)
    for name, parameter in sorted(model.state_dict().items()):
        shape = parameter.shape
        if len(shape) > 1:
            fan_in = shape[0] if len(shape) == 2 else np.prod(shape[1:])
            values = random.standard_normal(shape, "float32") * fan_in**-0.5
        elif name.endswith(("weight", "_variance")):
            values = random.uniform(0.5, 1.5, shape)
        else:
            values = random.uniform(-0.2, 0.2, shape)
        parameter.set_value(values.astype("float32"))
    model.eval()
    return model


def resnet(depth=18):
    import paddle

    # Paddle's own initialisers take most of the time, and their values are not used.
    zero = paddle.nn.initializer.Constant(0)
    paddle.nn.initializer.set_global_initializer(zero)
    try:
        return seeded(getattr(paddle.vision.models, f"resnet{depth}")(num_classes=10))
    finally:
        paddle.nn.initializer.set_global_initializer(None)


def transformer():
    import paddle

    return seeded(paddle.nn.TransformerEncoderLayer(16, 4, 32, dropout=0.2))


def small():
    from paddle import nn

    return seeded(
        nn.Sequential(
            *(nn.Conv2D(3, 4, 3, stride=2), nn.BatchNorm2D(4), nn.ReLU()),
            *(nn.AdaptiveAvgPool2D(2), nn.Flatten(), nn.Linear(16, 3)),
        )
    )


def export(model, example, prefix):
    """In the format that this Paddle writes. The model is left as a dygraph one."""
    import paddle

    spec = paddle.static.InputSpec([None, *example.shape[1:]], "float32", "x")
    paddle.jit.save(copy.deepcopy(model), str(prefix), input_spec=[spec])
    return str(prefix)


@contextmanager
def changed(weight, change):
    before = weight.numpy()
    weight.set_value(np.ascontiguousarray(change(before.copy()), before.dtype))
    yield
    weight.set_value(before)


def words(comparison):
    return " ".join(repr(comparison).split())
