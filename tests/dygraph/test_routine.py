"""The quick way through alike skipped steps must give just what the usual way gives."""

import gc
import re
import signal
import sys
import time
import warnings
import weakref
from contextlib import suppress
from unittest import mock

import numpy as np
import pytest
from dygraph.building import layer, line_of, mlp
from hypothesis import example, given, settings
from hypothesis import strategies as st
from interrupting import interrupted_at, meanwhile

import featscope
from featscope._engines.eager.listeners import Listeners
from featscope._engines.eager.routine import Routine

pytestmark = pytest.mark.paddle(2, 3)

#: What may happen in one iteration of an otherwise plain loop.
UPSETS = [
    *("no clear", "no update", "no backward", "second call", "second backward", "cut graph"),
    *("evaluation", "no grad", "eval mode", "part alone", "clear too soon", "clear the layer"),
    *("nan input", "inf loss", "bad shape", "bad loss", "overwritten", "interrupt", "zero rate"),
    *("read", "second watch", "fetch", "load", "late loss", "other batch size"),
    *("update raises", "clear raises"),
]


def forward(self, x):
    upset = getattr(self, "upset", None)
    hidden = self.body(x)
    if upset == "interrupt":
        raise KeyboardInterrupt
    result = self.head(hidden * 2)
    if upset == "overwritten":
        hidden.scale_(2.0)
    return result


def iterate(paddle, net, optimizer, criterion, rec, upset):
    x = paddle.randn([3 if upset == "other batch size" else 8, 5 if upset == "bad shape" else 4])
    labels = paddle.randint(0, 3, [x.shape[0] + (upset == "bad loss")])
    x = x * float("nan") if upset == "nan input" else x
    net.upset, net.training = upset, upset != "eval mode"
    with paddle.set_grad_enabled(upset != "no grad"):
        y = net(x)
    if upset == "second call":
        y = y + net(x + 1)
    if upset == "part alone":
        net.body(x)
    if upset == "cut graph":
        y = y.detach()
        y.stop_gradient = False
    loss = criterion(y, labels)
    loss = loss + float("inf") if upset == "inf loss" else loss
    if upset in ("no backward", "no grad"):
        return
    loss.backward(retain_graph=upset == "second backward")
    if upset == "second backward":
        y.mean().backward()
    if upset in ("clear too soon", "nan input"):
        optimizer.clear_grad()
    if upset == "second watch":
        with featscope.watch(net):
            net(x)
    if upset == "zero rate":
        optimizer.set_lr(0.0)
    if upset == "update raises":
        with mock.patch.object(optimizer, "_apply_optimize", side_effect=RuntimeError):
            optimizer.step()
    if upset != "no update":
        optimizer.step()
    if upset == "clear the layer":
        net.clear_gradients()
    elif upset == "clear raises":
        with mock.patch.object(paddle.Tensor, "clear_gradient", side_effect=RuntimeError):
            optimizer.clear_grad()
    elif upset != "no clear":
        optimizer.clear_grad()
    float(loss)
    if upset == "late loss":
        criterion(y, labels)
    elif upset == "evaluation":
        net.eval()
        with paddle.no_grad():
            net(x)
        net.train()
    elif upset == "read":
        assert rec.steps
    elif upset == "fetch":
        featscope.fetch(net, x, grads=("output", 0))
    elif upset == "load":
        net.set_state_dict(net.state_dict())


def counts_of(observer):
    """Every plain number that the rules about the loop keep."""
    optimizers, use = observer._optimizers, observer._use
    parts = [optimizers, optimizers.updates, use, observer._labels, observer._reporter]
    for followed in optimizers.active:
        parts += [followed, followed.log, followed.rate, followed.clearing]
    for model in use._models.values():
        parts += [model, model.log]
    counts = {"steps": dict(observer._steps), "called": len(use.called_models)}
    for index, part in enumerate(parts):
        for name in dir(part):
            if isinstance(value := getattr(part, name, None), (int, float)):
                counts[f"{index}: {type(part).__name__}.{name}"] = repr(value)
    return counts


def train(upsets, every, has_labels, steps=30):
    import paddle

    from featscope._engines.paddle.dygraph.adapter import dispatcher

    nn = paddle.nn
    paddle.seed(0)
    net = layer(forward, body=nn.Sequential(nn.Linear(4, 6), nn.Tanh()), head=nn.Linear(6, 3))
    optimizer = paddle.optimizer.Momentum(0.05, parameters=net.parameters())
    criterion = (
        nn.CrossEntropyLoss()
        if has_labels
        else lambda y, ids: (y.sum(axis=1) * ids.astype("float32")).mean()
    )
    history = []
    with warnings.catch_warnings(), featscope.watch(every=every) as rec:
        warnings.filterwarnings("ignore", "(?!featscope stopped)")
        (observer,) = dispatcher.watchers[-1].observers
        for step in range(steps):
            with suppress(ValueError, RuntimeError, KeyboardInterrupt):
                # Now and then the same iteration is reached through another stack.
                run = iterate if step % 5 else lambda *arguments: iterate(*arguments)
                run(paddle, net, optimizer, criterion, rec, upsets.get(step))
            if step % 3 == 0:  # On the other steps, it has to catch up by itself.
                observer.catch_up()
                history.append({**counts_of(observer), "failure": rec._reader.failure()})
    reader = rec._reader
    return {
        "history": history,
        "weights": [one.numpy().tobytes() for one in net.parameters()],
        "told": (rec.findings, reader.notes(), rec.skipped),
        "tensors": {name: (rec[name].steps, repr(rec[name].last.mean)) for name in rec.names},
        "curves": {
            (stream, name): np.array(curve).tobytes()
            for stream in reader.streams()
            for name, curve in reader._store.curves(stream).items()
        },
    }


def assert_same_both_ways(upsets, every, has_labels, steps=30):
    results = []
    for plain_loop in (Listeners.plain_loop, lambda _: None):
        # On a busy machine, the timer would else review a step early in only one of the runs.
        rest = mock.patch("featscope._capture.step._REST", 1e9)
        with rest, mock.patch.object(Listeners, "plain_loop", plain_loop):
            results.append(train(upsets, every, has_labels, steps))
    quick, usual = results
    for step, (ours, theirs) in enumerate(zip(quick["history"], usual["history"])):
        assert ours == theirs, step
    for key in usual:
        assert quick[key] == usual[key], key


@pytest.mark.parametrize("upset", UPSETS)
def test_anything_may_end_a_routine(upset):
    assert_same_both_ways({5: upset, 18: upset, 19: upset}, every=12, has_labels=False)


@settings(max_examples=12)
@given(
    st.dictionaries(st.integers(0, 29), st.sampled_from(UPSETS), max_size=5),
    st.sampled_from([2, 7, 1000]),
    st.booleans(),
)
@example({}, 1000, True)
def test_upsets_in_any_order(upsets, every, has_labels):
    assert_same_both_ways(upsets, every, has_labels)


def test_a_long_plain_loop_is_nearly_all_routine():
    assert_same_both_ways({}, 100, has_labels=True, steps=300)
    with mock.patch.object(
        Routine, "finish_backward", autospec=True, side_effect=Routine.finish_backward
    ) as finish_backward:
        train({}, 100, has_labels=True, steps=300)
    assert finish_backward.call_count > 250


@pytest.mark.parametrize("reader", ["the watch", "the file"])
def test_the_learning_rates_of_routine_steps_arrive_while_the_loop_pauses(paddle, tmp_path, reader):
    net, x, path = mlp(), paddle.randn([4, 4]), tmp_path / "run.featscope"
    optimizer = paddle.optimizer.SGD(0.01, parameters=net.parameters())
    rates = [0.01 / (step + 1) for step in range(8)]

    def rates_in(recording):
        recording.steps  # noqa: B018 - reading makes a watch write what it has
        return list(recording._reader._store.curves("train").get("learning rate", [[], []])[1])

    with featscope.watch(every=1000, path=path) as rec:
        for rate in rates:
            optimizer.set_lr(rate)
            optimizer.clear_grad()
            net(x).square().mean().backward()
            optimizer.step()
        deadline = time.monotonic() + (30 if reader == "the file" else 0)
        while time.monotonic() < deadline and len(rates_in(featscope.load(path))) < len(rates):
            time.sleep(0.1)
        found = rates_in(rec if reader == "the watch" else featscope.load(path))
        np.testing.assert_allclose(found, rates, rtol=1e-6)


def test_the_timer_may_count_routine_steps_while_more_come(paddle):
    from featscope._engines.paddle.dygraph.adapter import dispatcher

    net, x = mlp(), paddle.randn([4, 4])
    optimizer = paddle.optimizer.SGD(0.01, parameters=net.parameters())
    rates = [0.01 - step * 1e-5 for step in range(400)]
    with featscope.watch(every=1000) as rec:
        (observer,) = dispatcher.watchers[-1].observers
        with meanwhile(observer.catch_up):
            for rate in rates:
                optimizer.set_lr(rate)
                optimizer.clear_grad()
                net(x).square().mean().backward()
                optimizer.step()
    steps, found = rec._reader._store.curves("train")["learning rate"]
    assert list(steps) == list(range(len(rates)))
    np.testing.assert_allclose(found, rates, rtol=1e-6)
    assert observer._optimizers.update_count == observer._use.backwards == len(rates)


def test_a_routine_step_keeps_no_tensor_and_explains_a_failure(paddle, nn):
    from featscope._engines.paddle.dygraph.adapter import dispatcher

    net = layer(forward, body=nn.Sequential(nn.Linear(4, 6), nn.Tanh()), head=nn.Linear(6, 3))
    optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
    with featscope.watch(every=1000) as rec, pytest.raises(ValueError):
        for width in [4] * 5 + [7]:
            was_routine = dispatcher.routine is not None
            x = paddle.randn([2, width])
            y = net(x)
            y.mean().backward()
            optimizer.step()
            optimizer.clear_grad()
            tensors = weakref.ref(x), weakref.ref(y)
            del x, y
            gc.collect()
            assert [tensor() for tensor in tensors] == [None, None]
    assert was_routine and dispatcher.routine is None
    assert (rec.failure.step, rec.failure.source) == (5, line_of(forward, "self.body"))
    assert rec.failure.shapes[:2] == [(2, 7), (4, 6)]


def test_a_stopped_watch_lets_go_of_its_observer(paddle):
    from featscope._engines.paddle.dygraph.adapter import dispatcher

    net = mlp()
    optimizer = paddle.optimizer.SGD(0.01, parameters=net.parameters())
    with featscope.watch(every=100) as rec:
        for _ in range(8):
            optimizer.clear_grad()
            net(paddle.randn([4, 4])).square().mean().backward()
            optimizer.step()
        observer = weakref.ref(dispatcher.watchers[-1].observers[0])
    gc.collect()
    assert observer() is None and rec.steps == [0]


def test_ctrl_c_at_any_point_of_a_routine_step(paddle):
    from featscope._engines.paddle.dygraph.adapter import dispatcher

    net, x = mlp(), paddle.randn([4, 4])
    optimizer = paddle.optimizer.SGD(0.001, parameters=net.parameters())

    def step():
        optimizer.clear_grad()
        (net(x) - 1).square().mean().backward()
        optimizer.step()

    event, steps = 1, 0
    with featscope.watch(every=10**6) as rec:
        while steps < 10_000:
            is_routine = dispatcher.routine and dispatcher.routine.steps_left
            was_stopped = interrupted_at(event if is_routine else -1, step)
            event, steps = event + was_stopped, steps + 1
            if is_routine and not was_stopped:
                break
        assert (rec.failure, rec.findings) == (None, [])
        with pytest.raises(ValueError):
            net(paddle.randn([4, 5]))
    assert event > 200 and steps - event <= rec.failure.step <= steps < 10_000
    assert rec.failure.shapes[:2] == [(4, 5), (4, 8)]


@given(
    st.sampled_from(["float32", "float64", "float16", "int32"]),
    st.sampled_from([1, 5, 4096, 4097]),
    st.floats(width=32) | st.sampled_from([np.nan, -np.inf, 3e38, -3e38]),
    st.integers(0, 10**6),
)
def test_the_check_for_nan_agrees_with_numpy(dtype, size, value, place):
    import paddle

    from featscope._engines.paddle.dygraph.tensors import check_finite

    array = np.ones((2, size), dtype)
    with np.errstate(all="ignore"):
        array.flat[place % array.size] = np.float32(value).astype(dtype)
    tensor = paddle.to_tensor(array)
    for cut in (lambda x: x, lambda x: x[0], lambda x: x[1], lambda x: x[:, :1], lambda x: x[:0]):
        assert check_finite(cut(tensor)) == np.isfinite(cut(array)).all()


def test_a_model_that_is_one_layer_keeps_its_op_out_of_the_graph(paddle, nn):
    net = nn.Linear(3, 1)
    optimizer = paddle.optimizer.SGD(0.01, parameters=net.parameters())
    with featscope.watch(every=100) as rec:
        for scale in [1.0] * 5 + [np.nan]:
            optimizer.clear_grad()
            net(paddle.randn([4, 3]) * scale).square().mean().backward()
            optimizer.step()
    assert rec["output"].steps == [0, 5]
    assert "linear_0" not in rec._reader.graph("train")


def raised_from_a_gradient_hook(paddle, act, before=lambda: None):
    """Train until a hook calls `act` in a routine step. Give what is raised, and the failure."""
    from featscope._engines.paddle.dygraph.adapter import dispatcher

    net, x, routines = mlp(), paddle.randn([4, 4]), []
    optimizer = paddle.optimizer.SGD(0.01, parameters=net.parameters())

    def hook(_):
        routines.append(dispatcher.routine)
        if len(routines) > 2 and routines[-3] is routines[-1] is not None:
            act()

    net.fc1.weight.register_hook(hook)
    with featscope.watch(every=100) as rec, pytest.raises(BaseException) as raised:
        for _ in range(30):
            if len(routines) > 1 and routines[-2] is routines[-1] is not None:
                before()
            optimizer.clear_grad()
            net(x).square().mean().backward()
            optimizer.step()
    return raised.type, rec.failure


@pytest.mark.parametrize("level", [1, 2])
def test_ctrl_c_in_a_users_gradient_hook_is_no_failure(paddle, level):
    flags = paddle.get_flags("FLAGS_call_stack_level")
    paddle.set_flags({"FLAGS_call_stack_level": level})
    try:
        outcome = raised_from_a_gradient_hook(paddle, lambda: signal.raise_signal(signal.SIGINT))
    finally:
        paddle.set_flags(flags)
    assert outcome == (KeyboardInterrupt, None)


def test_a_handler_that_is_set_during_a_routine_raises_its_own_exception(paddle):
    earlier = signal.getsignal(signal.SIGTERM)
    try:
        outcome = raised_from_a_gradient_hook(
            paddle,
            act=lambda: signal.raise_signal(signal.SIGTERM),
            before=lambda: signal.signal(signal.SIGTERM, lambda *_: sys.exit(3)),
        )
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert outcome == (SystemExit, None)


def test_an_error_in_a_users_gradient_hook_is_a_failure(paddle):
    kind, failure = raised_from_a_gradient_hook(paddle, lambda: {}["no KeyboardInterrupt: here"])
    assert kind is OSError and "no KeyboardInterrupt: here" in str(failure)


def test_a_skipped_step_finds_where_a_new_dtype_began(paddle, nn):
    first = layer(lambda self, x: x.astype(self.kind), "Convert")
    net = nn.Sequential(nn.Sequential(first, nn.ReLU(), nn.Tanh()), nn.ReLU(), nn.Linear(4, 2))
    optimizer = paddle.optimizer.SGD(0.01, parameters=net.parameters())
    with featscope.watch(every=100) as rec, pytest.raises(ValueError):
        for first.kind in ["float32"] * 5 + ["float64"]:
            optimizer.clear_grad()
            net(paddle.ones([4, 4])).square().mean().backward()
            optimizer.step()
    assert re.search(r"Convert 0\.0(\.cast_0)? with", str(rec.failure))
