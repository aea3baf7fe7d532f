"""Small models and checks that the dygraph tests share."""

import inspect

import numpy as np


def layer(forward, name="Net", **parts):
    """A Layer with this `forward` and these sublayers."""
    import paddle

    made = type(name, (paddle.nn.Layer,), {"forward": forward})()
    for key, part in parts.items():
        setattr(made, key, part)
    return made


def mlp(*sizes):
    from paddle import nn

    first, hidden, last = sizes or (4, 8, 3)
    return nn.Sequential(
        ("fc1", nn.Linear(first, hidden)), ("act", nn.Tanh()), ("fc2", nn.Linear(hidden, last))
    )


def line_of(function, text):
    """The `source` of the first line of `function` that holds `text`."""
    lines, start = inspect.getsourcelines(function)
    number = start + next(n for n, line in enumerate(lines) if text in line)
    return f"{inspect.getsourcefile(function).rpartition('/')[2]}:{number}"


def assert_holds(track, expected, step=None):
    snapshot = track.last if step is None else track.at(step)
    expected = expected.numpy() if hasattr(expected, "numpy") else expected
    np.testing.assert_array_equal(snapshot.values, expected)
    assert snapshot.shape == expected.shape
