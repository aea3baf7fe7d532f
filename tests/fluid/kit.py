"""One way to write a Fluid program on Paddle 1.8, 2.6 and 3.x."""

import sys
from contextlib import ExitStack, contextmanager

import numpy as np


class Kit:
    """Paddle's layers under the names of 1.8, with a new program, scope and executor."""

    def __init__(self):
        import paddle

        self.paddle = paddle
        self.is_old = not hasattr(paddle, "static")
        self.fluid = paddle.fluid if self.is_old else paddle.base
        self.place = self.fluid.CPUPlace()
        if self.is_old:
            self.ops = self.nn = self.layers = self.fluid.layers
            self.data, self.optimizer = self.fluid.data, self.fluid.optimizer
        else:
            self.ops, self.nn = paddle, paddle.static.nn
            self.data, self.optimizer = paddle.static.data, paddle.optimizer

    @contextmanager
    def fresh(self):
        framework = self.fluid.framework
        with ExitStack() as stack:
            if self.paddle.__version__ >= "3":
                stack.enter_context(self.paddle.pir_utils.OldIrGuard())
            elif not self.is_old and framework.in_dygraph_mode():
                self.paddle.enable_static()
                stack.callback(self.paddle.disable_static)
            self.main, self.startup = framework.Program(), framework.Program()
            if self.is_old:
                self.main.random_seed = self.startup.random_seed = 7
            else:
                self.paddle.seed(7)
            self.scope = self.fluid.core.Scope()
            stack.enter_context(self.fluid.scope_guard(self.scope))
            stack.enter_context(self.fluid.unique_name.guard())
            stack.enter_context(framework.program_guard(self.main, self.startup))
            self.exe = self.fluid.Executor(self.place)
            yield self

    def start(self):
        self.exe.run(self.startup)

    def run(self, feed, *fetches, **options):
        return self.exe.run(options.pop("program", self.main), feed, list(fetches), **options)

    def state(self):
        """Every persistable tensor: parameters, statistics and the optimizer's moments."""
        found = (
            (variable.name, self.scope.find_var(variable.name))
            for variable in self.main.list_vars()
            if variable.persistable and int(variable.desc.type()) == 7
        )
        tensors = ((name, held.get_tensor()) for name, held in found if held is not None)
        return {name: np.array(t).copy() for name, t in tensors if t._is_initialized()}

    def fc(self, x, size, name=None):
        return self.nn.fc(x, size, name=name)

    def relu(self, x):
        return (self.ops if self.is_old else self.paddle.nn.functional).relu(x)

    def dropout(self, x, seed=3):
        if self.is_old:
            return self.ops.dropout(x, 0.5, seed=seed)
        return self.paddle.nn.functional.dropout(x, 0.5)

    def full(self, shape, value, dtype="float32"):
        if self.is_old:
            return self.ops.fill_constant(shape, dtype, value)
        return self.paddle.full(shape, value, dtype)

    def sum(self, x, axis=None):
        return self._op("reduce_sum", x, dim=[axis or 0], reduce_all=axis is None)

    def tanh(self, x):
        return self._op("tanh", x)

    def _op(self, op_type, x, **attrs):
        """Paddle 3's own functions for some ops no longer take a Variable."""
        helper = self.fluid.layer_helper.LayerHelper(op_type)
        out = helper.create_variable_for_type_inference(x.dtype)
        helper.append_op(type=op_type, inputs={"X": x}, outputs={"Out": out}, attrs=attrs)
        return out

    def pool(self, x, size):
        if self.is_old:
            return self.ops.pool2d(x, size, pool_stride=size)
        return self.paddle.nn.functional.max_pool2d(x, size)

    def embedding(self, ids, shape, is_sparse=False):
        return (self.fluid if self.is_old else self.nn).embedding(ids, shape, is_sparse=is_sparse)

    def sgd(self, loss, decay=None):
        if decay is None:
            return self.optimizer.SGD(0.1).minimize(loss)
        if self.is_old:
            penalty = {"regularization": self.fluid.regularizer.L2Decay(decay)}
        else:
            penalty = {"weight_decay": self.paddle.regularizer.L2Decay(decay)}
        return self.optimizer.SGD(0.1, **penalty).minimize(loss)

    def ragged(self, array, lengths):
        tensor = self.fluid.core.LoDTensor()
        tensor.set(array, self.place)
        tensor.set_lod([np.cumsum([0, *lengths]).tolist()])
        return tensor

    def loader(self, inputs, batches):
        """A queue that feeds the program from a thread, as py_reader does."""
        loader = self.fluid.reader.DataLoader.from_generator(inputs, capacity=8, iterable=False)
        loader.set_batch_generator(lambda: iter(batches))
        return loader

    def parallel(self, loss=None, **strategy):
        build = self.fluid.BuildStrategy()
        for name, value in strategy.items():
            setattr(build, name, value)
        compiled = self.fluid.CompiledProgram(self.main)
        return compiled.with_data_parallel(loss and loss.name, build, places=[self.place] * 2)


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def assert_same(a, b):
    """Two dicts of arrays are bit-identical."""
    assert a.keys() == b.keys()
    for name in a:
        np.testing.assert_array_equal(a[name], b[name], err_msg=name)


def next_line():
    """The `source` of what the caller builds on its next line."""
    frame = sys._getframe(1)
    return f"{frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_lineno + 1}"
