"""The paths of a model's layers and parameters. It keeps none of them alive."""

from __future__ import annotations

import itertools
import weakref
from typing import Any, Iterator, NamedTuple

from .framework import Framework


class Place(NamedTuple):
    ref: weakref.ref[Any]
    path: str
    #: For a layer: the paths of its own parameters.
    parameters: tuple[str, ...] = ()


def join(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name


def walk(framework: Framework, root: Any) -> Iterator[tuple[str, Any]]:
    """Each layer once, under the first path that leads to it."""
    seen = set()
    waiting = [("", root)]
    while waiting:
        path, layer = waiting.pop()
        layer = framework.unwrapped(layer)
        if id(layer) not in seen:
            seen.add(id(layer))
            yield path, layer
            children = [item for item in framework.children(layer).items() if item[1] is not None]
            waiting += [(join(path, str(name)), child) for name, child in reversed(children)]


def parameters_of(framework: Framework, root: Any) -> list[Any]:
    layers = (layer for _, layer in walk(framework, root))
    found = (one for layer in layers for one in framework.own_parameters(layer).values())
    return list({id(one): one for one in found if one is not None}.values())


class Tree:
    def __init__(self, framework: Framework, root: Any) -> None:
        self.root = weakref.ref(root)
        #: The paths of the layers that have run as `layer.forward(x)`, and so have no tensor.
        self.bypassed: set[str] = set()
        self._framework = framework
        #: The layers that the model runs without owning them, each with its parameters' prefix.
        self._adopted: list[tuple[Place, str]] = []
        #: Grows whenever paths may have changed.
        self.revision = 0
        self.refresh()

    @property
    def parameters(self) -> list[Place]:
        return [place for place in self._parameters.values() if place.ref() is not None]

    def refresh(self) -> None:
        self.revision += 1
        self._layers: dict[int, Place] = {}
        self._parameters: dict[int, Place] = {}
        self.has_time_major_layer = False
        root = self.root()
        if root is not None:
            self._index(root, "", "")
        self._members = dict(self._layers)
        #: The names that the model itself uses, which ours must not take.
        self.taken = {place.path for place in (*self._layers.values(), *self.parameters)}
        for place, prefix in self._adopted:
            if (layer := place.ref()) is not None:
                self._index(layer, place.path, prefix)

    def adopt(self, layer: Any, path: str) -> Place:
        """Give a path to a layer that the model does not own, such as a loss or one in a list.

        Several may share a path, as their calls are numbered. Their parameters are numbered here.
        """
        self._adopted = [entry for entry in self._adopted if entry[0].ref() is not None]
        taken = {prefix for _, prefix in self._adopted}
        prefixes = itertools.chain([path], (f"{path}#{number}" for number in itertools.count(2)))
        prefix = next(prefix for prefix in prefixes if prefix not in taken)
        self._index(layer, path, prefix)
        self._adopted.append((self._layers[id(layer)], prefix))
        return self._layers[id(layer)]

    def owns(self, layer: Any) -> bool:
        place = self._members.get(id(layer))
        return place is not None and place.ref() is layer

    def place(self, layer: Any) -> Place | None:
        place = self._layers.get(id(layer))
        return place if place is not None and place.ref() is layer else None

    def parameter(self, tensor: Any) -> Place | None:
        place = self._parameters.get(id(tensor))
        return place if place is not None and place.ref() is tensor else None

    def _index(self, root: Any, start: str, prefix: str) -> None:
        framework = self._framework
        for path, layer in walk(framework, root):
            if self.place(layer):
                continue
            names = []
            for name, parameter in framework.own_parameters(layer).items():
                if parameter is not None:
                    place = self.parameter(parameter) or Place(
                        weakref.ref(parameter), join(join(prefix, path), name)
                    )
                    self._parameters[id(parameter)] = place
                    names.append(place.path)
            self._layers[id(layer)] = Place(weakref.ref(layer), join(start, path), tuple(names))
            self.has_time_major_layer |= framework.is_time_major(layer)
