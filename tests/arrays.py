"""Recordings made straight from NumPy arrays, for tests of what lies after the engines."""

import warnings

from featscope._api import Recording
from featscope._capture import Options, Watch
from featscope._core import Tapped, Tensor
from featscope._engines.paddle.ops import op_of

DEFAULTS = {
    "every": 1,
    "grads": False,
    "params": False,
    "samples": 4,
    "budget": "512MB",
    "path": None,
    "overwrite": False,
}


class ArrayRun:
    """Reports arrays to a real watch as an engine would. Each tensor feeds the next."""

    def __init__(self, select=None, **options):
        self.watch = Watch(Options.parse(select, **{**DEFAULTS, **options}))
        self.recording = Recording(self.watch.reader(), self.watch.stop)
        self.streams = {}

    def step(self, arrays, stream="train", queued=False, **fields):
        if stream not in self.streams:
            self.streams[stream] = self.watch.stream(stream, lambda item: ())
        target = self.streams[stream]
        step = target.begin()
        inputs = ()
        for name, array in arrays.items():
            target.graph.add(Tensor(name, "activation", op_of("scale"), inputs, **fields))
            inputs = (name,)
            if step.recorded and target.wants(name) and queued and array.dtype == "float32":
                step.queue(name, array.shape, array.tobytes())
            elif step.recorded and target.wants(name):
                step.add(name, array if isinstance(array, Tapped) else Tapped.of(array))
        step.end()

    def stop(self):
        self.watch.stop()
        return self.recording


def record(steps, select=None, **options):
    """A finished recording of these steps, each a dict of arrays."""
    run = ArrayRun(select, **options)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The recording is empty")
        for arrays in steps:
            run.step(arrays)
        return run.stop()
