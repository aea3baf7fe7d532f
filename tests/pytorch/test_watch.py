"""Watching PyTorch modules, beyond what the contract asks of every engine."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

import featscope

pytestmark = pytest.mark.torch


def assert_holds(track, tensor):
    np.testing.assert_array_equal(track.last.values, tensor.detach().float().numpy())


def test_in_place_ops_hide_no_value_and_no_gradient(torch, F, block):
    net, x = block(), torch.randn(3, 2, 4, 4)
    twin = copy.deepcopy(net)
    with featscope.watch(net, ["*", "op:add"], grads=True) as rec:
        net(x).square().sum().backward()
    normed = twin.norm(twin.conv(x))
    added = normed + x
    active = added.relu()
    loss = twin.head(F.avg_pool2d(active, 2).flatten(2).transpose(1, 2)).square().sum()
    expected = {"norm": normed, "add_0": added, "relu": active}
    gradients = torch.autograd.grad(loss, list(expected.values()))
    for (name, tensor), gradient in zip(expected.items(), gradients):
        assert_holds(rec[name], tensor)
        assert_holds(rec[name].grad, gradient)
    assert rec["add_0"].inputs == ["norm", "input[x]"]
    assert rec["conv"].source.startswith("conftest.py:") and rec["conv"].op == "Conv2d"


def test_a_linear_layer_on_sequences_keeps_its_gradient_under_an_in_place_relu(torch, nn):
    net = nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace=True))
    with featscope.watch(net, grads=True) as rec:
        y = net(torch.randn(2, 5, 3))
        y.sum().backward()
    assert_holds(rec["0"].grad, y > 0)


def test_a_transformer_takes_the_same_kernels_in_inference(torch, nn):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    net, x = nn.Sequential(nn.Linear(8, 8), layer).eval(), torch.randn(2, 5, 8)
    with torch.inference_mode():
        expected = net(x)
        with featscope.watch(net) as rec:
            assert torch.equal(net(x), expected)
    assert_holds(rec["1"], expected)
    assert "fused" in rec.skipped["1.linear1"]
    assert "1.linear1" in featscope.fetch(net, x).names


def test_an_overwritten_tensor_is_not_shown_under_inference_mode(torch, nn):
    net = nn.Sequential(nn.Linear(2, 2), nn.ReLU(inplace=True), nn.Linear(2, 2))
    with torch.inference_mode(), featscope.watch(net, every=9) as rec:
        net(-torch.ones(1, 2))
        net[2] = nn.Linear(3, 2)
        with pytest.raises(RuntimeError):
            net(-torch.ones(1, 2))
    assert (rec.failure.step, rec["0"].steps, rec["1"].steps) == (1, [0], [0, 1])


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpoints_mixed_precision_and_a_loader(torch, nn, F, module, reentrant):
    from torch.utils.checkpoint import checkpoint

    def forward(self, x):
        return self.head(checkpoint(self.body, self.first(x), use_reentrant=reentrant))

    def train(watch):
        torch.manual_seed(1)
        body = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.GELU())
        net = module(forward, first=nn.Linear(4, 8), body=body, head=nn.Linear(8, 3))
        optimizer, scaler = torch.optim.AdamW(net.parameters()), torch.amp.GradScaler("cpu", 4.0)
        rows = torch.utils.data.TensorDataset(torch.randn(12, 4), torch.arange(12) % 3)
        with watch(net) as rec:
            for x, y in torch.utils.data.DataLoader(rows, 4, shuffle=True):
                with torch.autocast("cpu", torch.bfloat16):
                    loss = F.cross_entropy(net(x), y)
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
        return [one.detach().numpy().tobytes() for one in net.parameters()], net, rec

    watched, net, rec = train(lambda net: featscope.watch(net, grads=True, params=True))
    assert watched == train(nullcontext)[0]
    assert rec["body.0"].steps == rec["body.0"].grad.steps == rec["loss"].steps == [0, 1, 2]
    assert rec["body.0"].last.dtype == "bfloat16" and rec.findings == []
    assert_holds(rec["first.weight"].grad, net.first.weight.grad * 4)


def test_two_views_are_one_step_and_a_penalty_is_no_backward_pass(torch, nn):
    net = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    with featscope.watch(net, grads=True) as rec:
        for _ in range(3):
            x = torch.randn(2, 2, requires_grad=True)
            first, second = net(x), net(x + 1)
            (slope,) = torch.autograd.grad(first.sum(), x, create_graph=True)
            ((first - second).square().sum() + slope.square().sum()).backward()
    assert rec.steps == rec["0#2"].grad.steps == rec["loss"].steps == [0, 1, 2]


def test_a_recurrent_module_has_its_samples_on_the_second_axis(torch, nn):
    net, x = nn.LSTM(3, 4), torch.randn(7, 6, 3)
    x[2, 5, 1] = float("nan")
    model = nn.Sequential(net)
    with featscope.watch(model) as rec:
        model(x)
    assert [one.sample for one in rec.findings] == [5]


@pytest.mark.parametrize("form", ["compile", "compile in place", "script"])
def test_a_compiled_module_shows_its_ends_and_lists_the_rest(torch, nn, form):
    inner, x = nn.Sequential(nn.Linear(2, 3), nn.Tanh()), torch.randn(4, 2)
    expected = inner(x)
    if form == "compile in place":
        inner.compile(backend="eager")
    elif form == "compile":
        inner = torch.compile(inner, backend="eager")
    else:
        inner = torch.jit.script(inner)
    net = nn.Sequential(inner, nn.Identity())
    with featscope.watch(net) as rec:
        assert torch.equal(net(x), expected)
    assert_holds(rec["0"], expected)
    assert set(rec.skipped) == {"0.0", "0.1"}
    assert ("0.0" in featscope.fetch(net, x).names) == (form != "script")


def test_tracing_and_transforms_are_no_steps(torch, nn):
    net, x = nn.Sequential(nn.Linear(2, 3)), torch.randn(4, 2)
    with featscope.watch(net) as rec:
        net(x)
        torch.fx.symbolic_trace(net)
        torch.jit.trace(net, x, check_trace=False)
        torch.vmap(net)(x)
        torch.compile(lambda x: net(x) + 1, backend="eager", fullgraph=True)(x)
        pickle.loads(pickle.dumps(net))
    assert (rec.steps, rec.failure) == ([0], None)


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_a_model_is_traced_as_it_is_without_a_watch(torch, nn):
    net, x = nn.Sequential(nn.Linear(2, 3), nn.ReLU()), torch.randn(4, 2)
    expected = torch.jit.trace(net, x, check_trace=False).inlined_graph
    with featscope.watch(net, "*") as rec:
        net(x)
        traced = torch.jit.trace(net, x, check_trace=False).inlined_graph
    assert [node.kind() for node in traced.nodes()] == [node.kind() for node in expected.nodes()]
    assert rec.names == ["input[input]", "0", "1", "output"]


def test_the_users_own_modes_begin_and_end_as_usual(torch, nn):
    class Counting(torch.overrides.TorchFunctionMode):
        calls = 0

        def __torch_function__(self, func, types, args=(), kwargs=None):
            self.calls += func is torch.nn.functional.linear
            return func(*args, **(kwargs or {}))

    net = nn.Sequential(nn.Linear(2, 3))
    with featscope.watch(net) as rec:
        with Counting() as mode, torch.device("cpu"):
            net(torch.ones(1, 2))
        net(torch.ones(1, 2))
    assert (mode.calls, rec.steps, torch._C._len_torch_function_stack()) == (1, [0, 1], 0)


def test_failures_are_explained(torch, nn, F):
    net = nn.Sequential(nn.Flatten(), nn.Linear(6, 3))
    with pytest.raises(RuntimeError), featscope.watch(net) as rec:
        net(torch.ones(2, 2, 4))
    assert (rec.failure.op, rec.failure.shapes[:2]) == ("linear", [(2, 8), (3, 6)])
    with pytest.raises(IndexError), featscope.watch(net) as rec:
        F.cross_entropy(net(torch.ones(2, 6)), torch.tensor([0, 3]))
    assert rec.failure.op == "cross_entropy" and "Label 3" in rec.failure.message


def test_a_nan_is_traced_to_its_op(torch, nn, module):
    net = module(lambda self, x: self.fc(x.log()), fc=nn.Linear(2, 2))
    with featscope.watch(net) as rec:
        net(torch.tensor([[1.0, -1.0]]))
    assert "log" in rec.findings[0].message


def test_another_thread_is_recorded_and_left_as_it_was(torch, nn):
    net = nn.Sequential(nn.Linear(2, 3))
    with ThreadPoolExecutor(1) as pool:
        with featscope.watch(net, grads=True) as rec:
            pool.submit(lambda: net(torch.ones(1, 2)).sum().backward()).result()
        assert pool.submit(torch._C._len_torch_function_stack).result() == 0
    assert rec["0"].grad.steps == rec["loss"].steps == [0]


def test_skipped_steps_of_a_plain_loop_keep_the_rate_and_notice_a_nan(torch, nn):
    from featscope._engines.torch.adapter import dispatcher

    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    routines = []
    with featscope.watch(net, every=100) as rec:
        for step in range(7):
            routines.append(dispatcher.routine)
            optimizer.zero_grad()
            loss = net(torch.randn(5, 3)).square().mean()
            (loss + (np.inf if step == 5 else 0)).backward()
            optimizer.step()
            scheduler.step()
    assert routines[5] is routines[3] is not None
    assert rec["loss"].steps == [0, 5, 6] and rec["loss"].at(5).infs == 1
    steps, rates = rec._reader._store.curves("train")["learning rate"]
    assert list(steps) == list(range(7))
    np.testing.assert_allclose(rates, 0.01 * 0.9**steps)


@pytest.mark.parametrize("every", [1, 100])
def test_an_optimizer_that_calls_its_base_class_updates_once(torch, nn, every):
    from featscope._engines.torch.adapter import dispatcher

    class Mine(torch.optim.SGD):
        def step(self):
            super().step()

    net = nn.Linear(3, 1)
    torch.optim.SGD(net.parameters(), 0.01)  # From now on, PyTorch hooks the base class too.
    optimizer = Mine(net.parameters(), 0.01)
    with featscope.watch(net, every=every):
        for _ in range(7):
            optimizer.zero_grad()
            net(torch.randn(5, 3)).square().mean().backward()
            optimizer.step()
        (observer,) = dispatcher.watchers[-1].observers
        observer.catch_up()
        assert observer._optimizers.update_count == 7
