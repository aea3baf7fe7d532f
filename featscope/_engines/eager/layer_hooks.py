"""The hook around every layer call. The model is not touched, so it copies and saves as before."""

from __future__ import annotations

import functools
import time
from typing import Any, Sequence
from weakref import ref

from . import crashes
from .context import IN_BACKWARD, IN_LEAF, MUTED, CallContext
from .event_log import MAX_EVENTS
from .events import Function, LayerCall
from .leaves import record_leaf
from .listeners import Listeners
from .nesting import tensors_in
from .op_hooks import failed_op
from .routine import Routine
from .watcher import Watcher

_NOT_LOGGED = None, None


class LayerHooks(Listeners):
    def layer_hook(self, original: Function) -> Function:
        """What stands in for the method through which every layer is called."""
        here, is_builtin, tensor = self.here, self._is_builtin, self.framework.tensor
        children, stamp = self.framework.children, self.framework.quick_stamp

        @functools.wraps(original)
        def call(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            now = here.now
            parent = now.only
            if parent is None:
                routine = self.routine
                if routine is not None and now is routine.outside and layer is routine.model():
                    return self._call_routinely(routine, original, layer, args, kwargs)
                return self._call_layer(now, original, layer, args, kwargs)
            trace = parent.trace
            if not is_builtin.get(type(layer)) or children(layer):
                way = self._call_layer if trace.live else self._log_layer
                return way(now, original, layer, args, kwargs)
            given = args[0] if len(args) == 1 and not kwargs else None
            calling = trace.builder.calling_leaves
            if not isinstance(given, tensor) or (calling and id(layer) in calling):
                return self._call_layer(now, original, layer, args, kwargs)
            # This is the quick way of `leaves`.
            result = None
            try:
                here.now = IN_LEAF
                result = original(layer, given)
                if not isinstance(result, tensor):
                    self._leaf_ended(parent, layer, args, result)
                elif trace.recorded:
                    try:
                        if not record_leaf(parent, layer, given, result):
                            self._leaf_ended(parent, layer, args, result)
                    except Exception as error:
                        trace.fault(error)
                elif len(log := trace.log) < MAX_EVENTS:
                    log.append((parent, ref(layer), ref(given), ref(result), stamp(result)))
                here.now = now
            except BaseException as error:
                here.now = now
                if result is None:
                    here.run(MUTED, self._leaf_ended, parent, layer, args, None, error)
                raise
            return result

        return call

    def _call_routinely(
        self, routine: Routine, original: Function, layer: Any, args: Any, kwargs: Any
    ) -> Any:
        here, has_begun = self.here, False
        try:
            here.now = MUTED
            try:
                has_begun = routine.take_call(layer, args, kwargs)
            except Exception as error:
                routine.trace.fault(error)
            if has_begun:
                trace, here.now = routine.trace, routine.inside
                result = original(layer, *args, **kwargs)
                here.now = MUTED
                trace.perform(routine.finish_call, result)
                trace.owner.running, here.now = None, routine.outside
                if self.routine is not routine or trace.live or trace.closed:
                    here.now = self._after(routine.outside, (), 0)
                return result
            here.now = routine.outside
        except BaseException as error:
            try:
                here.now, self.routine = MUTED, None
                if has_begun:
                    routine.trace.perform(self._layer_raised, routine.call, args, kwargs, error)
            finally:
                here.now = routine.outside
                here.now = self._after(routine.outside, (routine.call,), 0)
            raise
        return self._call_layer(routine.outside, original, layer, args, kwargs)

    def _log_layer(
        self, now: CallContext, original: Function, layer: Any, args: Any, kwargs: Any
    ) -> Any:
        """The quick way for a layer that is no leaf, inside the model on a skipped step."""
        here, framework, parent = self.here, self.framework, now.scopes[0]
        trace = parent.trace
        place = len(trace.log)
        call, inside = trace.logged_layers.get(place, _NOT_LOGGED)
        if call is None or call.parent is not parent or call.layer() is not layer:
            is_plain = self._runners.get(type(layer), original) is None and framework.is_eager()
            if not is_plain or framework.unwrapped(layer) is not layer or place >= MAX_EVENTS:
                return self._call_layer(now, original, layer, args, kwargs)
            call = LayerCall(trace, parent, "member", ref(layer))
            inside = CallContext((call,), True, True, call)
            trace.logged_layers[place] = call, inside
        trace.log.append(call)
        try:
            here.now = inside
            result = original(layer, *args, **kwargs)
            here.now = now
        except BaseException as error:
            here.now = now
            here.run(MUTED, trace.perform, self._layer_raised, call, args, kwargs, error)
            raise
        if isinstance(result, framework.tensor):
            trace.log.append((call, ref(result), framework.quick_stamp(result)))
        else:
            trace.perform(trace.left, call, result)
        return result

    def _leaf_ended(
        self, parent: LayerCall, layer: Any, args: Any, result: Any, error: Any = None
    ) -> None:
        """Report a leaf layer in full after all, when it has already run."""
        call, trace = LayerCall(parent.trace, parent, "member", ref(layer)), parent.trace
        call.opaque = True
        trace.perform(trace.entered, call, layer, args, {})
        if error is None:
            trace.perform(trace.left, call, result)
        else:
            trace.perform(self._layer_raised, call, args, {}, error)

    def _call_layer(
        self, now: CallContext, original: Function, layer: Any, args: Any, kwargs: Any
    ) -> Any:
        here, framework, kind = self.here, self.framework, type(layer)
        if now.muted or not framework.is_eager() or framework.unwrapped(layer) is not layer:
            result = original(layer, *args, **kwargs)
            if now is IN_BACKWARD:
                here.run(MUTED, self._recomputed, layer, result)
            return result
        watchers = () if now.covered else self.listeners()
        if not now.covered and (not watchers or framework.is_reader_thread()):
            return original(layer, *args, **kwargs)
        if kind not in self._runners:
            self._is_builtin[kind] = framework.is_builtin(kind)
            self._runners[kind] = framework.runner(kind)
        calls: Sequence[LayerCall] = ()
        serial = 0
        try:
            here.now = MUTED
            if now.covered:
                weak = ref(layer)
                calls = [LayerCall(one.trace, one, "member", weak) for one in now.scopes]
            else:
                serial = next(self._serials)
                calls = self._route(now, watchers, layer, args, kwargs)
                for call in calls:
                    call.trace.owner.serial = serial
            is_builtin = self._is_builtin.get(kind, False)
            is_leaf = is_builtin and not framework.children(layer)
            for call in calls:
                trace = call.trace
                if not trace.closed and call.role != "refused":
                    call.is_builtin, call.opaque = is_builtin, is_leaf and trace.owner.hides_ops
                    try:
                        if call.model_call is not None:
                            self.routine = None
                            for observer in trace.observers:
                                observer.call_began(trace, layer, args, kwargs)
                        args, kwargs = trace.entered(call, layer, args, kwargs) or (args, kwargs)
                    except Exception as error:
                        trace.fault(error)
            here.now = _inside(calls, now.covered, len(watchers))
            runner = self._runners.get(kind)
            if runner is None:
                result = original(layer, *args, **kwargs)
            else:
                result = runner(original, layer, *args, **kwargs)
            here.now = MUTED
            for call in calls:
                trace = call.trace
                if not trace.closed and call.role != "refused":
                    try:
                        result = trace.left(call, result)
                        if trace.inspected or call.parent is None:
                            self._layer_returned(call, layer, args, kwargs, result)
                    except Exception as error:
                        call.trace.fault(error)
            if now.covered:
                here.now = now
            else:
                for scope in now.scopes:
                    if scope.role == "outside" and scope.trace.owner.serial < serial:
                        self._passed_through(scope, layer, args, kwargs, result)
                here.now = self._after(now, calls, serial)
        except BaseException as error:
            try:
                here.now = MUTED
                for call in reversed(calls):
                    if call.role != "refused":
                        call.trace.perform(self._layer_raised, call, args, kwargs, error)
            finally:
                here.now = now
                if not now.covered:
                    here.now = self._after(now, calls, serial)
            raise
        return result

    def _route(
        self, now: CallContext, watchers: Sequence[Watcher], layer: Any, args: Any, kwargs: Any
    ) -> list[LayerCall]:
        if not now.in_layer:
            self.framework.on_first_call()
            self.here.count_waiting()
        calls: list[LayerCall] = []
        for watcher in watchers:
            try:
                around = _scopes_of(watcher, now) if now.in_layer else ()
                role = around[0].role if around else None
                if role is None or (role == "loss" and watcher.is_model(layer)):
                    calls += watcher.route(layer, args, kwargs, now.in_layer)
                else:
                    role = "member" if role == "model" else role
                    calls += [LayerCall(one.trace, one, role, ref(layer)) for one in around]
            except Exception:
                with watcher.recorder.guard():
                    raise
        return calls

    def _layer_returned(
        self, call: LayerCall, layer: Any, args: Any, kwargs: Any, result: Any
    ) -> None:
        trace, framework = call.trace, self.framework
        if trace.inspected and call.name:
            self.routine = None
            for observer in trace.observers:
                observer.layer_ran(trace, call, layer, args, kwargs, result)
        if call.parent is None:
            trace.suspect = None
        if call.model_call is not None:
            outputs = tensors_in(framework.tensor, (result,))
            for tensor in outputs:
                if framework.stamp(tensor)[3] and not framework.is_leaf(tensor):
                    call.model_call.follow(framework, tensor)
            trace.owner.alarm.check(trace, outputs)
            for observer in trace.observers:
                observer.call_ended(trace, layer, result)
            trace.step.rest()

    def _passed_through(
        self, scope: LayerCall, layer: Any, args: Any, kwargs: Any, result: Any
    ) -> None:
        """To a step that did not listen inside it, such as a generator's, a layer is one op."""
        trace = scope.trace
        if not trace.closed:
            op = self.framework.layer_op(layer)
            trace.perform(trace.ran, scope, op.name, args, kwargs, result, True, op)

    def _after(self, now: CallContext, calls: Sequence[LayerCall], serial: int) -> CallContext:
        for call in calls:
            if call.role == "model":
                call.trace.owner.running = None
        if not now.in_layer:
            self.here.idle_since = time.perf_counter()
            return self.outside()
        # A model that ran inside some other layer listens to the rest of that layer.
        listening = [one.trace.owner for one in now.scopes]
        begun = (one for one in self.here.models if one.serial >= serial and one not in listening)
        return CallContext((*now.scopes, *(one.outside for one in begun)), True)

    def _recomputed(self, layer: Any, result: Any) -> None:
        for trace in self.open_traces():
            if trace.gradients.are_followed:
                trace.perform(trace.gradients.recomputed, layer, result)

    def _layer_raised(self, call: LayerCall, args: Any, kwargs: Any, error: BaseException) -> None:
        if not isinstance(error, Exception) or isinstance(error, StopIteration):
            if call.begins_model_call and not call.trace.undecided:
                call.trace.cancel_if_empty()
            return
        trace = call.trace
        if trace.suspect is None or trace.suspect[0] not in crashes.causes(error):
            event = failed_op(self.framework, call, error)
            event = event or crashes.event_from_traceback(self.framework, call, args, kwargs, error)
            trace.suspect = (error, event)
        if call.parent is None:
            (_, event), trace.suspect = trace.suspect, None
            trace.owner.guess()
            call.trace.catch_up()
            if not call.ignored:
                self.fail(call.trace, error, event)


def _scopes_of(watcher: Watcher, now: CallContext) -> Sequence[LayerCall]:
    inside = (one for one in now.scopes if one.role != "outside")
    return [one for one in inside if one.trace.recorder is watcher.recorder]


def _inside(calls: Sequence[LayerCall], covered: bool, watchers: int) -> CallContext:
    if not covered and len(calls) == watchers:
        covered = True
        for call in calls:
            covered = covered and call.role in ("model", "member")
    only = None
    if covered and len(calls) == 1:
        trace = calls[0].trace
        is_detailed = trace.hooks_ops or trace.inspected or trace.undecided
        only = calls[0] if trace.owner.hides_ops and not is_detailed else None
    return CallContext(tuple(calls), True, covered, only)
