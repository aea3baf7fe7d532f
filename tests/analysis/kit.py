"""Writing a small model once, and running it under a watch on any Paddle and in either mode."""

import contextlib
from typing import NamedTuple

import numpy as np
import pytest

import featscope

#: Paddle 1.8 has other layers in dygraph, which the dygraph engine's own tests cover.
MODES = [
    pytest.param("static", marks=pytest.mark.paddle),
    pytest.param("dygraph", marks=pytest.mark.paddle(2, 3)),
]


def is_fluid_one():
    import paddle

    return paddle.__version__.startswith("1.")


def ones(*shape):
    return np.ones(shape, "float32")


def noise(*shape, seed=0):
    return np.random.RandomState(seed).randn(*shape).astype("float32")


class Kit:
    """Paddle 2's layers and functions."""

    def __init__(self):
        import paddle

        self.paddle = paddle
        self.layers = []

    def __getattr__(self, name):
        functional = self.paddle.nn.functional
        return getattr(functional, name, None) or getattr(self.paddle, name)

    def keep(self, layer):
        self.layers.append(layer)
        return layer

    def start(self, value, **options):
        """How a parameter starts: with these values, or as a constant."""
        initializers = self.paddle.nn.initializer
        make = initializers.Constant if np.isscalar(value) else initializers.Assign
        return self.paddle.ParamAttr(initializer=make(value), **options)

    def conv(self, channels, filters, size, bias=None, **options):
        return self.keep(self.paddle.nn.Conv2D(channels, filters, size, bias_attr=bias, **options))

    def linear(self, inputs, outputs, weight=None, bias=None):
        return self.keep(self.paddle.nn.Linear(inputs, outputs, weight, bias))

    def embedding(self, rows, width, **options):
        return self.keep(self.paddle.nn.Embedding(rows, width, **options))

    def batch_norm(self, channels):
        return self.keep(self.paddle.nn.BatchNorm(channels))

    def activation(self, name):
        classes = {"relu": "ReLU", "sigmoid": "Sigmoid", "tanh": "Tanh"}
        return self.keep(getattr(self.paddle.nn, classes[name])())

    def pool(self, x, size):
        return self.max_pool2d(x, size)

    def sums(self, tensors):
        return self.add_n(tensors)

    def optimizer(self, name, rate):
        parameters = [parameter for layer in self.layers for parameter in layer.parameters()]
        return getattr(self.paddle.optimizer, name)(rate, parameters=parameters)


class FluidKit:
    """The same from Paddle 1.8's `fluid.layers`."""

    def __init__(self):
        from paddle import fluid

        self.fluid = fluid

    def __getattr__(self, name):
        return getattr(self.fluid.layers, name)

    def start(self, value, **options):
        initializers = self.fluid.initializer
        make = initializers.Constant if np.isscalar(value) else initializers.NumpyArrayInitializer
        return self.fluid.ParamAttr(initializer=make(value), **options)

    def conv(self, channels, filters, size, bias=None, **options):
        return lambda x: self.conv2d(x, filters, size, bias_attr=bias, **options)

    def linear(self, inputs, outputs, weight=None, bias=None):
        def apply(x):
            left = self.create_parameter([inputs, outputs], "float32", attr=weight)
            product = self.matmul(x, left)
            if bias is False:
                return product
            return product + self.create_parameter([outputs], "float32", attr=bias, is_bias=True)

        return apply

    def embedding(self, rows, width, **options):
        return lambda ids: self.fluid.embedding(ids, [rows, width], **options)

    def batch_norm(self, channels):
        return self.fluid.layers.batch_norm

    def activation(self, name):
        return getattr(self, name)

    def pool(self, x, size):
        return self.pool2d(x, size, pool_stride=size)

    def cross_entropy(self, scores, labels, **options):
        return self.softmax_with_cross_entropy(scores, labels, **options)

    def sum(self, x, axis, keepdim):
        return self.reduce_sum(x, axis, keepdim)

    def tile(self, x, times):
        return self.expand(x, times)

    def optimizer(self, name, rate):
        return getattr(self.fluid.optimizer, name)(rate)


class Outcome(NamedTuple):
    recording: object
    error: Exception
    #: Each step's loss, where there is training.
    results: list

    @property
    def failure(self):
        assert self.error is not None, "Paddle raised nothing"
        return self.recording.failure

    @property
    def findings(self):
        assert self.error is None, self.error
        return self.recording.findings


@contextlib.contextmanager
def static_mode():
    """A kit, and the module that has `data` and `Executor`, inside new programs and a new scope."""
    import paddle

    with contextlib.ExitStack() as stack:
        if is_fluid_one():
            kit, static = FluidKit(), paddle.fluid
        else:
            if paddle.in_dynamic_mode():
                stack.callback(paddle.disable_static)
            paddle.enable_static()
            paddle.seed(0)
            kit, static = Kit(), paddle.static
        stack.enter_context(static.program_guard(static.Program(), static.Program()))
        stack.enter_context(static.scope_guard(static.Scope()))
        if is_fluid_one():
            static.default_startup_program().random_seed = 1
        yield kit, static


@contextlib.contextmanager
def dygraph_mode():
    import paddle

    with contextlib.ExitStack() as stack:
        if not paddle.in_dynamic_mode():
            stack.callback(paddle.enable_static)
        paddle.disable_static()
        paddle.seed(0)
        yield Kit()


def run(mode, build, batches, *, rate=None, optimizer="SGD", declare=None, **options):
    """Watch `build(kit)`, a function of tensors, on each batch: a dict of arrays by argument.

    With a `rate`, the mean of its result is minimised. Static inputs are declared with the sizes
    in `declare`, and otherwise with none, so that a mistake shows at run time.
    """
    runner = _run_static if mode == "static" else _run_dygraph
    training = None if rate is None else (optimizer, rate)
    with runner(build, batches[0], training, declare or {}) as step:
        error, results = None, []
        with featscope.watch(**options) as recording:
            try:
                for batch in batches:
                    results.append(step(batch))
            except Exception as raised:
                error = raised
    return Outcome(recording, error, results)


@contextlib.contextmanager
def _run_static(build, example, training, declare):
    with static_mode() as (kit, static):
        inputs = {
            name: static.data(name, declare.get(name, [None] * array.ndim), array.dtype.name)
            for name, array in example.items()
        }
        result = build(kit)(**inputs)
        if training:
            result = kit.mean(result)
            kit.optimizer(*training).minimize(result)
        executor = static.Executor(static.cpu_places(1)[0])
        executor.run(static.default_startup_program())

        def step(batch):
            (fetched,) = executor.run(feed=batch, fetch_list=[result])
            return fetched.item() if training else None

        yield step


@contextlib.contextmanager
def _run_dygraph(build, example, training, declare):
    with dygraph_mode() as kit:
        function = build(kit)

        class Model(kit.paddle.nn.Layer):
            def forward(self, **inputs):
                return function(**inputs)

        model = Model()
        for index, layer in enumerate(kit.layers):
            model.add_sublayer(f"layer{index}", layer)
        optimizer = training and kit.optimizer(*training)

        def step(batch):
            result = model(**{name: kit.to_tensor(array) for name, array in batch.items()})
            if not optimizer:
                return None
            loss = result.mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return float(loss)

        yield step


def the_input(mode, name):
    return f"the input {name}" if mode == "static" else f"input[{name}]"


def input_name(mode, name):
    return name if mode == "static" else f"input[{name}]"
