"""Handing the events of a training loop to the parts that follow it."""

from __future__ import annotations

from functools import cached_property
from math import prod
from typing import Any, Mapping, Sequence

from featscope._analysis.findings.training.checkpoint import Checkpoints, Load, Slot
from featscope._analysis.findings.training.ranks import COMPARED, Replicas
from featscope._analysis.findings.training.reporter import PATIENCE, Reporter
from featscope._core import Trait, kinds_with
from featscope._engines.dtypes import dtype_name
from featscope._engines.eager.events import LayerCall, OpEvent, Site, users_site
from featscope._engines.eager.gradients import BackwardPass
from featscope._engines.eager.nesting import tensors_in
from featscope._engines.eager.observer import Observer
from featscope._engines.eager.trace import Trace
from featscope._engines.protocol import Recorder

from .adapter import LoopAdapter, line_of
from .label_reader import BINARY_LOSSES, CLASS_LOSSES, NUMBER_LOSSES, LabelReader
from .model_use import ModelUse
from .optimizers import Optimizers
from .quiet import QuietIterations
from .weight_table import WeightTable

#: The first steps of a stream that have gradients on are inspected. So are these later ones, if
#: they are recorded anyway, to find layers that were added or that run only now and then.
_FIRST_STEPS = 2
_LATER_STEPS = frozenset({15, 63, 255, 1023})
#: The updates after which the ranks are compared. After the last, the labels are reviewed too.
_REVIEWS = (2 * COMPARED, PATIENCE)

_LOSSES = frozenset(CLASS_LOSSES + BINARY_LOSSES + NUMBER_LOSSES)
_READS = frozenset({"argmax", "topk", "softmax", "sort"})
_METRICS = frozenset({"equal", "metric"})
_DRAWS = frozenset({"random", "multinomial", "bernoulli"})
_OF_INTEREST = _LOSSES | _DRAWS | _READS | _METRICS | kinds_with(Trait.LOSS)


class LoopObserver(Observer):
    def __init__(self, adapter: LoopAdapter, recorder: Recorder) -> None:
        self._adapter, self._framework, self.recorder = adapter, adapter.framework, recorder
        self._reporter = reporter = Reporter(recorder, recorder.reported)
        self._checkpoints = Checkpoints(reporter)
        self._table = WeightTable(adapter, reporter, self._checkpoints.loaded)
        self._use = ModelUse(adapter, reporter)
        self._optimizers = Optimizers(adapter, reporter, self._table, self._use)
        self._optimizers.follows_parameters = bool(recorder.selection.params)
        self._labels = LabelReader(adapter, reporter)
        self._replicas: Replicas | None = None
        #: By stream prefix: its steps with gradients on so far.
        self._steps: dict[str, int] = {}
        self._inspected: list[Trace] = []
        self._kinds: dict[str, str] = {}
        self._begun: BackwardPass | None = None
        self._last_called: Trace | None = None
        self._has_batch = False
        self._quiet: QuietIterations | None = None
        recorder.before_writing(lambda _: self.catch_up())
        recorder.when_idle(self._settle)
        recorder.at_end(self._finish)

    @cached_property
    def _has_ranks(self) -> bool:
        """Asked when a model first runs, because a spawned process learns its rank late."""
        return self.recorder.ranks > 1

    def catch_up(self) -> None:
        """Count what a routine has only noted. This comes before any other event."""
        quiet = self._quiet
        if quiet is not None:
            quiet.catch_up()

    # The model

    def step_began(self, trace: Trace) -> bool:
        self.catch_up()
        prefix, use = trace.stream.prefix, self._use
        self._reporter.reported.expected_to_move.setdefault(prefix, frozenset())
        wanted = use.wants_to_inspect(use.model(trace), trace.training, users_site())
        if self._framework.gradients_enabled():
            count = self._steps[prefix] = self._steps.get(prefix, -1) + 1
            self._optimizers.recorded_steps += trace.recorded
            if not count:
                self._optimizers.new_model()
            is_due = count in _LATER_STEPS or self._optimizers.follows_parameters
            wanted = wanted or count < _FIRST_STEPS or (is_due and trace.recorded)
            wanted = wanted or self._labels.wants_step(trace.recorded)
            if wanted:
                self._table.step_began(prefix)
        if wanted:
            self._inspected.append(trace)
        return wanted

    def step_ended(self, trace: Trace) -> None:
        self.catch_up()
        if trace.inspected:
            self._inspected = [
                one for one in self._inspected if one is not trace and not one.closed
            ]

    def call_began(self, trace: Trace, layer: Any, args: Any, kwargs: Any) -> None:
        self.catch_up()
        framework, model, site = self._framework, self._use.model(trace), users_site()
        is_plain = len(args) == 1 and not kwargs and isinstance(args[0], framework.tensor)
        inputs = args if is_plain else tensors_in(framework.tensor, args, kwargs)
        with_gradients = self._framework.gradients_enabled()
        if with_gradients:
            self._reporter.step, self._last_called = trace.step.index, trace
        if self._checkpoints.waiting and model.loads_seen != self._checkpoints.count:
            model.loads_seen = self._checkpoints.count
            weights = {id(weight) for weight in self._use.weights_of(model)}
            self._checkpoints.review(weights)
        if self._checkpoints.loaded and not model.log.is_learned and model.called_at < 0:
            self._use.note_loaded(self._checkpoints.loaded)
        self._use.called(trace, model, site, inputs)
        if self._inspected:
            self._note_inputs(trace, inputs)
            if trace.inspected and with_gradients and self._labels.is_open:
                self._labels.see_inputs(inputs)
        if with_gradients and inputs and not self._has_batch and self._has_ranks:
            self._note_batch(inputs, site)

    def _note_inputs(self, trace: Trace, inputs: Sequence[Any]) -> None:
        given = []
        for other in self._inspected:
            names = (
                [other.name_of(one) for one in inputs] if other.root() is not trace.root() else []
            )
            for name in filter(None, names):
                if other.stream.graph[name].kind != "input" and other.root() is not None:
                    given.append((other.stream.prefix, name))
                    self._use.model(other).log.feeds_a_model = True
        self._table.model_called(trace.stream.prefix, given)

    def layer_ran(
        self, trace: Trace, call: LayerCall, layer: Any, args: Any, kwargs: Any, result: Any
    ) -> None:
        self._table.layer_ran(trace, call, layer)

    def op_ran(self, trace: Trace, event: OpEvent, args: Any, kwargs: Any, result: Any) -> None:
        kind = self._kinds.get(event.name)
        if kind is None:
            name = self._framework.op_name(event.name, args)
            kind = self._kinds[event.name] = self._framework.op(name, {}, ()).kind
        is_inside = event.call.role in ("model", "member")
        if kind not in _OF_INTEREST or not event.operands or trace.root() is None:
            return
        names = [seen.name for seen in event.operands]
        tracked = [seen.tracked for seen in event.operands]
        is_error = kind == "subtract" and not is_inside and len(names) == 2
        is_loss = kind in kinds_with(Trait.LOSS) or (
            is_error and (not all(names) or tracked[0] != tracked[1])
        )
        # The answers are the side of a difference that has a gradient.
        order = slice(None, None, -1 if is_error and tracked[1] else 1)
        if (run := self._use.model(trace).log.evaluation) is not None:
            run.has_loss |= is_loss
            run.has_metric |= kind == "metric" or (kind in _METRICS and not is_inside)
            run.is_read |= kind in _READS and not is_inside
            run.is_sampled |= kind in _DRAWS and not is_inside and any(names)
        # Each model before the last is given this op too.
        is_training = trace is self._last_called and self._framework.gradients_enabled()
        if is_training and is_loss and kind in _LOSSES and self._labels.is_open and any(tracked):
            op, line = trace.describe(event).op, line_of(event.site or users_site())
            operands, name = trace.operands(event)[order], names[order][0] or ""
            self._labels.see_loss(op, operands, trace.stream.graph, name, line)

    def exported(self, tensor: Any, in_model: bool) -> None:
        """The user's code reads a tensor's values."""
        for trace in self._inspected:
            name = None if trace.closed or trace.root() is None else trace.name_of(tensor)
            if name is None or trace.stream.graph[name].kind in ("input", "parameter"):
                continue
            if not in_model and (run := self._use.model(trace).log.evaluation) is not None:
                run.is_read = True
                made = trace.stream.graph[name]
                # What a later model made of its output is an answer, and no generated sample.
                run.has_loss |= made.kind == "functional" and made.op.is_layer
            if "float" in dtype_name(tensor.dtype) and not trace.went_backward:
                self._table.exported(trace, name, users_site(), in_model)

    def set_to_eval(self, layer: Any) -> None:
        self._use.set_to_eval(layer, users_site())

    def loaded(self, call: str, weights: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        """`weights` are a model's, by the keys that it looks for in the checkpoint."""
        slots = [Slot(key, tuple(one.shape), id(one)) for key, one in weights.items()]
        self._checkpoints.see(Load(line_of(users_site()), call, slots, given))
        self._use.note_loaded(self._checkpoints.loaded)
        self._optimizers.updates.forget_resets()

    # The backward pass and the update. Each open step reports the same pass.

    def backward_began(self, trace: Trace, backward: BackwardPass) -> None:
        self.catch_up()
        self._use.backward_began(trace)
        if self._begun is not backward:
            self._begun = backward
            self._optimizers.backward_began()

    def backward_ended(self, trace: Trace, backward: BackwardPass, reached: bool) -> None:
        if self._begun is backward:
            self._begun, self._has_batch = None, False
            self._use.backward_ran()
            self._table.backward_ran()
            self._labels.backward_ran(self._optimizers.is_alone)
            self._optimizers.backward_ended(backward.losses, backward.site)

    def optimizer_made(self, optimizer: Any) -> None:
        self._optimizers.made(optimizer)

    def cleared(self, optimizer: Any) -> None:
        """With None, a model has cleared its own gradients."""
        self._optimizers.cleared(optimizer)

    def updating(self, optimizer: Any) -> None:
        if self._labels.labels.looks_ordered and self._optimizers.takes_over(optimizer):
            self._labels.labels.end_task()
        self._optimizers.updating(optimizer)
        replicas = self._replicas
        if replicas is not None and replicas.is_open and self._optimizers.is_first(optimizer):
            weights = [one for one in self._adapter.held(optimizer) if len(one.shape) > 1]
            shapes = str([tuple(one.shape) for one in weights[:8]] + [len(weights)])
            replicas.see_weights(self._adapter.fingerprint(weights[:2] + weights[-2:]), shapes)

    def updated(self, optimizer: Any) -> None:
        self._optimizers.updated(optimizer)
        count = self._optimizers.update_count
        if count == PATIENCE:
            self._labels.labels.review(count, settled=False)
        if self._replicas is not None and count in _REVIEWS:
            self._replicas.review(waits=False)

    def quiet_iterations(self, optimizer: Any, trace: Trace) -> QuietIterations | None:
        """Just after an update: what can follow the next steps, if they are skipped and alike."""
        optimizers, replicas, model = self._optimizers, self._replicas, self._use.model(trace)
        count = optimizers.quiet_updates(optimizer)
        if not count or optimizers.active[0].models[0] is not model or not model.only_trains:
            return None
        is_loaded = self._checkpoints.waiting and model.loads_seen != self._checkpoints.count
        is_compared = replicas is not None and (replicas.is_open or replicas.wants_batches)
        if is_loaded or is_compared or self._use.called_models or not self._labels.is_quiet:
            return None
        if model.stream is not trace.stream or self._steps[trace.stream.prefix] + 1 < _FIRST_STEPS:
            return None
        done = optimizers.update_count
        count = min([count, *(review - done - 1 for review in _REVIEWS if review > done)])
        parts = optimizers, self._use, self._labels
        self._quiet = QuietIterations(
            optimizer, count, self._adapter, self._reporter, parts, self._steps
        )
        return self._quiet

    def _note_batch(self, inputs: Sequence[Any], site: Site) -> None:
        self._has_batch = True
        if self._replicas is None and self._adapter.are_replicas():
            self._replicas = Replicas(self._reporter)
        given = max(inputs, key=lambda one: prod(one.shape))
        if self._replicas and self._replicas.wants_batches and self._adapter.is_plain(given):
            rows = self._adapter.array(self._adapter.sample(given, 8, 256))
            self._replicas.see_batch(rows.sum(axis=1, dtype=float).tolist(), line_of(site))

    # The end

    def _settle(self, waits: bool = False) -> None:
        """This may run on another thread, so it reads no tensor."""
        self.catch_up()
        self._use.settle()
        self._table.settle()
        self._optimizers.settle()
        self._labels.labels.review(self._optimizers.update_count, settled=True)
        if self._replicas is not None:
            self._replicas.review(waits=waits)

    def _finish(self) -> None:
        self._inspected, self._begun, self._last_called = [], None, None
        self._settle(waits=True)
