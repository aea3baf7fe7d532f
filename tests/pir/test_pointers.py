"""Some of Paddle's Python objects point into a program or a scope, and none may outlive it.

pybind11 knows an object by its address. While such a pointer is alive, even as garbage, it is
handed out for whatever comes to lie there next, and a later call of the user's crashes.
"""

import gc
import weakref

import numpy as np
import pytest

import featscope

pytestmark = pytest.mark.paddle(3)

X = np.ones((2, 3), "float32")


@pytest.fixture
def pointers(paddle, monkeypatch):
    """Weak references to those that Paddle has handed out, with the garbage collector off."""
    handed = []

    def note(owner, name):
        original = getattr(owner, name)

        def noting(self):
            result = original(self)
            handed.extend(map(weakref.ref, result if isinstance(result, list) else [result]))
            return result

        monkeypatch.setattr(owner, name, noting)

    core = paddle.base.core
    note(core.pir.Block, "args")
    note(core.pir.WhileOp, "block_arguments")
    note(core.Variable, "get_tensor")
    note(core.Variable, "get_dense_tensor_array")
    gc.disable()
    yield handed
    gc.enable()


def alive(pointers):
    assert pointers
    return sum(pointer() is not None for pointer in pointers)


def looped(paddle):
    state = [paddle.zeros([1], "int64"), paddle.nn.Linear(3, 3)(paddle.static.data("x", [None, 3]))]
    return paddle.static.nn.while_loop(lambda i, _: i < 2, lambda i, s: (i + 1, s * 3), state)[1]


def test_gradients_through_a_loop_leave_none(paddle, start, pointers):
    result = looped(paddle)
    start()
    before = vars(paddle.base.core.pir.WhileOp)["block_arguments"]
    rec = featscope.fetch(paddle.static.default_main_program(), X, grads=(result, 1))
    assert rec["add_0"].grad.last.values.tolist() == [[0, 9, 0]] * 2
    assert alive(pointers) == 0
    assert vars(paddle.base.core.pir.WhileOp)["block_arguments"] is before


def test_a_fetch_that_fails_leaves_none_in_its_error(paddle, start, pointers):
    looped(paddle).reshape([4, -1])
    start()
    with pytest.raises(ValueError, match="shape") as raised:
        featscope.fetch(paddle.static.default_main_program(), X)
    assert raised.value.recording.failure.op == "reshape"
    assert alive(pointers) == 0


def test_a_watch_leaves_none(paddle, start, pointers):
    looped(paddle)
    executor = start()
    with featscope.watch() as rec:
        executor.run(feed={"x": X})
    assert len(rec["while_0.arg_1"].last.iterations) == 2
    assert alive(pointers) == 0
