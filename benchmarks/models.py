"""One training step of a model, run as dygraph or as a static program."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Callable, Iterator

import numpy as np

from .rivals import Logger


def _batch(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, "f4")


class Dygraph:
    def __init__(self, build: Callable[[], Any], shape: tuple[int, ...]) -> None:
        import paddle

        paddle.seed(0)
        self.target = build()
        self._batch = paddle.to_tensor(_batch(shape))
        self._optimizer = paddle.optimizer.SGD(1e-4, parameters=self.target.parameters())

    def step(self) -> None:
        self.target(self._batch).square().mean().backward()
        self._optimizer.step()
        self._optimizer.clear_grad()

    @contextmanager
    def logged(self, log: Logger) -> Iterator[None]:
        """A hook on every innermost layer."""

        def hook(layer: Any, _: Any, output: Any) -> None:
            log(layer.full_name(), output.numpy())

        layers = [layer for layer in self.target.sublayers() if not layer.sublayers()]
        hooks = [layer.register_forward_post_hook(hook) for layer in layers]
        yield
        for each in hooks:
            each.remove()


class Static:
    def __init__(self, build: Callable[[], Any], shape: tuple[int, ...]) -> None:
        import paddle

        paddle.enable_static()
        paddle.seed(0)
        self.target, startup = paddle.static.Program(), paddle.static.Program()
        self._outputs: list[Any] = []
        with paddle.static.program_guard(self.target, startup):
            model = build()
            for layer in model.sublayers():
                if not layer.sublayers():
                    layer.register_forward_post_hook(lambda _, __, out: self._outputs.append(out))
            self._loss = model(paddle.static.data("x", [None, *shape[1:]])).square().mean()
            paddle.optimizer.SGD(1e-4).minimize(self._loss)
        self._executor = paddle.static.Executor(paddle.CPUPlace())
        self._executor.run(startup)
        self._feed = {"x": _batch(shape)}
        self._log: Logger | None = None

    def step(self) -> None:
        fetches = [self._loss, *(self._outputs if self._log else ())]
        _, *arrays = self._executor.run(self.target, self._feed, fetches)
        for index, array in enumerate(arrays):
            self._log(f"layer{index}", array)

    @contextmanager
    def logged(self, log: Logger) -> Iterator[None]:
        """Every innermost layer's output in the fetch list."""
        self._log = log
        yield
        self._log = None


MODES = {"dygraph": Dygraph, "static": Static}
