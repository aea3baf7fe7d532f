"""One Predictor in one watch: from what its hooks heard to the steps of a stream."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Mapping, Sequence

from ..._model import Crash, OpCall, Operand, Tapped
from ..protocol import Recorder, Step
from .export import Export
from .listener import Heard, Slot, op_type
from .naming import FileNames, FilesDisagree, OwnNames, copied
from .runtime import first_line

_OWN_NAMES = (
    "so its tensors are named after its optimised ops and may differ from the model's, and a "
    "failure cannot be replayed."
)
_UNLISTED = (
    "the tensors that the Predictor's optimiser fused away cannot be listed without its exported "
    "files. featscope.fetch(path, inputs) gives them all"
)


class Watched:
    def __init__(self, recorder: Recorder, export: Export | None, declared: Sequence[str]) -> None:
        self.recorder = recorder
        self._export = export
        self._declared = tuple(declared)
        self._naming = FileNames(export) if export else OwnNames()
        self.stream = recorder.stream("program", self._names_of)
        if export is None:
            recorder.note(
                f"The Predictor's exported files were not found, {_OWN_NAMES} "
                "To avoid that, start the watch before the Predictor is made from its files."
            )
        if recorder.selection.grads:
            recorder.note(
                "A Predictor computes no gradients. featscope.fetch(path, inputs, grads=(tensor, "
                "index)) computes them from the exported files.",
                warn=True,
            )

    @property
    def has_files(self) -> bool:
        return isinstance(self._naming, FileNames)

    def begin(self, feed: Mapping[str, Tapped]) -> Step:
        step = self.stream.begin()
        if step.recorded or not self.has_files:
            self._naming.expect(feed)
        return step

    def wants(self, slot: Slot) -> bool:
        name = self._naming.names.get(slot)
        return self._naming.needs(slot) or (name is not None and self.stream.wants(name))

    def end(self, step: Step, heard: Heard, feed: Mapping[str, Tapped]) -> None:
        if step.recorded:
            self._learn(heard, feed)
            tensors = self._named(heard, feed)
            for tensor in self.stream.graph:
                if tensor.name in tensors and self.stream.wants(tensor.name):
                    step.add(tensor.name, tensors[tensor.name])
            for name, reason in self._naming.skipped.items():
                if name not in self.stream.graph or self.stream.wants(name):
                    self.stream.skip(name, reason)
            if not self.has_files:
                self.stream.skip("*", _UNLISTED)
        step.end()

    def fail(self, step: Step, heard: Heard, feed: Mapping[str, Tapped], error: Exception) -> None:
        if not self.has_files:
            self._naming.learn(heard, feed)
        self._describe()
        supplied = tuple(Operand(name, one.shape, one.dtype) for name, one in feed.items())
        crash = Crash(str(error), self.stream.graph, computed=self._named(heard, feed))
        if len(feed) < len(self._declared):
            crash = replace(crash, call=OpCall("feed"))
        elif self._export and self.has_files:
            crash = self._replay(self._export, feed, error) or crash
        elif heard.unfinished:
            op, operands = heard.unfinished
            crash = replace(crash, call=OpCall(op_type(op), tuple(map(self._renamed, operands))))
        step.fail(replace(crash, supplied=supplied, declared=self._declared))

    def _replay(self, export: Export, feed: Mapping[str, Tapped], error: Exception) -> Crash | None:
        try:
            crash = export.replay(feed, export.scope, error)
        except Exception as fault:
            self.recorder.note(f"The failed step could not be replayed: {first_line(fault)}.")
            return None
        self.recorder.note(
            "The failure was found by replaying the exported files on the Predictor's input, and "
            "that step's tensors come from the replay."
            if crash
            else "The exported files run on the input that made the Predictor fail, so suspect its "
            "optimisations: try config.switch_ir_optim(False) or config.disable_mkldnn()."
        )
        return crash

    def _learn(self, heard: Heard, feed: Mapping[str, Tapped]) -> None:
        naming = self._naming
        try:
            naming.learn(heard, feed)
        except Exception as error:
            if isinstance(naming, OwnNames):
                raise
            if not naming.names:
                self._give_up_files(naming.export, error)
                self._naming.expect(feed)
                self._naming.learn(heard, feed)
        if isinstance(naming, FileNames) and naming.differing:
            self.recorder.note(
                f"The Predictor and its exported files give different values for "
                f"{', '.join(naming.differing[:3])}. The model may have random ops, or an "
                "optimisation may be wrong. Tensors whose name is then in doubt are in `skipped`.",
                warn=True,
            )
        self._describe()

    def _give_up_files(self, export: Export, error: Exception) -> None:
        why = (
            "gives other values than the Predictor (it may have changed since, or have random ops)"
            if isinstance(error, FilesDisagree)
            else f"does not run on the Predictor's input ({first_line(error)})"
        )
        self.recorder.note(f"{export.files.graph.name} {why}, {_OWN_NAMES}", warn=True)
        self._naming = OwnNames()

    def _describe(self) -> None:
        if len(self.stream.graph) < len(self._naming.graph):
            for tensor in self._naming.graph:
                self.stream.graph.add(tensor)

    def _named(self, heard: Heard, feed: Mapping[str, Tapped]) -> dict[str, Tapped]:
        naming = self._naming
        tensors = {**feed, **naming.parameters}
        for slot, passes in copied(heard).items():
            name = naming.names.get(slot)
            if name:
                looped = len(passes) > 1 or (slot.is_pir and naming.graph[name].in_loop)
                tensors[name] = Tapped.looped(tuple(passes)) if looped else passes[0]
        return tensors

    def _renamed(self, operand: Operand) -> Operand:
        names = {slot.variable: name for slot, name in self._naming.names.items()}
        is_anonymous = "_inner_var_" in operand.name or "constant_folding@" in operand.name
        unnamed = "a constant" if is_anonymous else operand.name
        return replace(operand, name=names.get(operand.name, unnamed))

    def _names_of(self, item: Any) -> Sequence[str]:
        return self._export.model.names_of(item) if self._export else ()
