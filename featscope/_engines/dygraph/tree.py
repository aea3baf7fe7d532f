"""The paths of a model's layers and parameters. It keeps none of them alive."""

from __future__ import annotations

import weakref
from typing import Any, Iterator, NamedTuple


class Place(NamedTuple):
    ref: weakref.ref[Any]
    path: str
    #: For a layer: the names of its own parameters.
    parameters: tuple[str, ...] = ()


def is_wrapper(layer: Any) -> bool:
    """Whether it is a DataParallel or one of fleet's like it, which add nothing to a path."""
    return "_layers" in layer._sub_layers and any(
        kind.__module__.startswith("paddle.distributed.") for kind in type(layer).__mro__
    )


def unwrapped(layer: Any) -> Any:
    while is_wrapper(layer):
        layer = layer._sub_layers["_layers"]
    return layer


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def walk(root: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each layer once, under the first path that leads to it."""
    seen = set()
    waiting = [(path, root)]
    while waiting:
        path, layer = waiting.pop()
        layer = unwrapped(layer)
        if id(layer) not in seen:
            seen.add(id(layer))
            yield path, layer
            children = [item for item in layer._sub_layers.items() if item[1] is not None]
            waiting += [(join(path, str(name)), child) for name, child in reversed(children)]


def parameters_of(root: Any) -> list[Any]:
    """Unlike `Layer.parameters`, this works in either of Paddle's modes."""
    found = (one for _, layer in walk(root) for one in layer._parameters.values())
    return list({id(one): one for one in found if one is not None}.values())


class Tree:
    def __init__(self, root: Any) -> None:
        self.root = weakref.ref(root)
        #: The paths of the layers that have run as `layer.forward(x)`, and so have no tensor.
        self.bypassed: set[str] = set()
        self._adopted: list[Place] = []
        self.refresh()

    def refresh(self) -> None:
        self._layers: dict[int, Place] = {}
        self._parameters: dict[int, Place] = {}
        root = self.root()
        if root is not None:
            self._index(root, "")
        self._members = dict(self._layers)
        self.parameters = list(self._parameters.values())
        #: The names that the model itself uses, which ours must not take.
        self.taken = {place.path for place in (*self._layers.values(), *self.parameters)}
        adopted, self._adopted = [(place.ref(), place.path) for place in self._adopted], []
        for layer, path in adopted:
            if layer is not None:
                self.adopt(layer, path)

    def adopt(self, layer: Any, path: str) -> Place:
        """Give a path to a layer that the model does not own, such as a loss."""
        self._index(layer, path)
        self._adopted.append(self._layers[id(layer)])
        return self._adopted[-1]

    def owns(self, layer: Any) -> bool:
        place = self._members.get(id(layer))
        return place is not None and place.ref() is layer

    def place(self, layer: Any) -> Place | None:
        place = self._layers.get(id(layer))
        return place if place is not None and place.ref() is layer else None

    def parameter(self, tensor: Any) -> Place | None:
        place = self._parameters.get(id(tensor))
        return place if place is not None and place.ref() is tensor else None

    def _index(self, root: Any, start: str) -> None:
        for path, layer in walk(root, start):
            if self.place(layer):
                continue
            names = []
            for name, parameter in layer._parameters.items():
                if parameter is not None:
                    place = self.parameter(parameter) or Place(
                        weakref.ref(parameter), join(path, name)
                    )
                    self._parameters[id(parameter)] = place
                    names.append(place.path)
            self._layers[id(layer)] = Place(weakref.ref(layer), path, tuple(names))
