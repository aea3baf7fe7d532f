"""Paddle 1.8's ParallelExecutor, on two CPU places."""

import numpy as np
import pytest
from fluid.kit import random

import featscope

pytestmark = pytest.mark.paddle(1)
X = random(5, 3)


def network(kit, decay=None, norm=True):
    hidden = kit.relu(kit.fc(kit.data("x", [None, 3]), 4, "fc"))
    loss = kit.ops.mean(kit.fc(kit.dropout(kit.nn.batch_norm(hidden) if norm else hidden), 1))
    penalty = decay and kit.fluid.regularizer.L2Decay(decay)
    kit.optimizer.Adam(0.1, regularization=penalty).minimize(loss)
    kit.start()
    return hidden, loss


def test_an_uneven_batch_has_a_part_for_each_device_and_is_captured_once(kit):
    hidden, loss = network(kit)
    state = kit.state()
    executor = kit.fluid.ParallelExecutor(False, loss.name)
    with featscope.watch(executor, samples=None) as rec:
        (losses,) = executor.run([loss], {"x": X})
    snap = rec[hidden].last
    assert rec.steps == [0]
    assert [part.shape for part in snap.parts] == [(3, 4), (2, 4)]
    np.testing.assert_allclose(snap.values, np.maximum(X @ state["fc.w_0"], 0), atol=1e-6)
    np.testing.assert_array_equal(rec[loss].last.values, losses)


@pytest.mark.parametrize("decay", [None, 0.5])
def test_a_parameters_gradient_is_the_sum_over_devices(trains_the_same, decay):
    def train(kit):
        _, loss = network(kit, decay)
        program = kit.parallel(loss)
        feed = [{"x": X[:2]}, {"x": X[2:]}]
        return [kit.run(feed, loss, program=program)[0] for _ in range(5)]

    rec = trains_the_same(train, grads=True, params=True, every=2)
    expected = X.T @ rec["fc.tmp_0@GRAD"].last.values
    np.testing.assert_allclose(rec["fc.w_0@GRAD"].last.values, expected, atol=1e-5)
    assert not rec.skipped


def test_a_sparse_gradient_is_the_sum_over_devices(trains_the_same):
    def train(kit):
        loss = kit.sum(kit.embedding(kit.data("ids", [None, 2], "int64"), [5, 3], is_sparse=True))
        kit.sgd(loss)
        kit.start()
        program = kit.parallel(loss)
        return [kit.run({"ids": np.array([[1, 3], [3, 3]])}, loss, program=program)[0]]

    rec = trains_the_same(train, grads=True, params=True)
    assert rec["embedding_0.w_0@GRAD"].last.values[:, 0].tolist() == [0, 0.5, 0, 1.5, 0]


@pytest.mark.parametrize("option", ["fuse_all_optimizer_ops", "reduce_strategy"])
def test_a_graph_that_owns_the_optimizers_state_is_never_copied(trains_the_same, option):
    def train(kit):
        # Under Reduce the CPU places race for batch norm's statistics, with no watch too.
        _, loss = network(kit, decay=0.5, norm=False)
        reduce = kit.fluid.BuildStrategy.ReduceStrategy.Reduce
        program = kit.parallel(loss, **{option: reduce if option == "reduce_strategy" else True})
        return [kit.run({"x": X}, loss, program=program)[0] for _ in range(4)]

    rec = trains_the_same(train, grads=True, params=True, every=2)
    assert rec["fc.tmp_0@GRAD"].steps == [0, 2]
    assert option.replace("_", "") in rec.skipped["fc.w_0@GRAD"].lower().replace("_", "")


@pytest.mark.parametrize("merged", [True, False])
def test_ragged_results_are_what_paddle_returns(kit, merged):
    words = kit.data("words", [None, 3], lod_level=1)
    doubled = words * 2
    pooled = kit.layers.sequence_pool(doubled, "sum")
    program, feed = kit.parallel(), {"words": kit.ragged(X, [2, 1, 2])}

    def run():
        options = {"program": program, "return_numpy": False, "return_merged": merged}
        results = kit.run(feed, doubled, pooled, **options)
        tensors = results if merged else [part for parts in results for part in parts]
        return [(np.array(tensor).tolist(), tensor.lod()) for tensor in tensors]

    expected = run()
    with featscope.watch(samples=None) as rec:
        assert run() == expected
    snap = rec[doubled].last
    assert [list(each.lod[0]) for each in (snap, *snap.parts)] == [[2, 1, 2], [2, 1], [2]]
    np.testing.assert_array_equal(snap.values, X * 2)


def test_a_tensor_array_is_merged_as_paddle_does(kit):
    array = kit.layers.array_write(kit.data("x", [None, 3]) * 2, kit.full([1], 0, "int64"))
    program = kit.parallel()
    expected = kit.run({"x": X}, array, program=program)
    with featscope.watch():
        np.testing.assert_array_equal(kit.run({"x": X}, array, program=program), expected)


def test_a_time_major_tensor_of_an_uneven_batch(kit):
    time_major = kit.ops.transpose(kit.data("x", [None, 3]), [1, 0])
    total, program = kit.sum(time_major), kit.parallel()
    with pytest.raises(kit.fluid.core.EnforceNotMet):
        kit.run({"x": X}, time_major, program=program)
    with featscope.watch() as rec:
        kit.run({"x": X}, total, program=program)
        with pytest.raises(kit.fluid.core.EnforceNotMet):
            kit.run({"x": X}, time_major, program=program)
    np.testing.assert_array_equal(rec[time_major].at(0).values, X.T)


def test_a_batch_smaller_than_the_devices(kit):
    doubled, program = kit.data("x", [None, 3]) * 2, kit.parallel()
    with featscope.watch() as rec:
        kit.run({"x": X}, doubled, program=program)
        (fetched,) = kit.run({"x": X[:1]}, doubled, program=program)
    np.testing.assert_array_equal(fetched, X[:1] * 2)
    np.testing.assert_array_equal(rec[doubled].last.values, fetched)


def test_kept_values_do_not_alias_the_devices_memory(kit):
    doubled, program = kit.data("x", [None, 3]) * 2, kit.parallel()
    with featscope.watch(samples=None) as rec:
        for step in range(3):
            kit.run({"x": X + step}, doubled, program=program)
    for step in range(3):
        np.testing.assert_array_equal(rec[doubled].at(step).parts[1].values, (X + step)[3:] * 2)


def test_fused_variables_are_listed(kit):
    x = kit.data("x", [None, 3])
    added = kit.ops.elementwise_add(x, x * 2)
    out = kit.relu(added)
    program = kit.parallel(fuse_elewise_add_act_ops=True)
    with featscope.watch(samples=None) as rec:
        kit.run({"x": X}, out, program=program)
    assert "fuse" in rec.skipped[added.name]
    np.testing.assert_allclose(rec[out].last.values, np.maximum(X * 3, 0), atol=1e-6)


def test_a_pruned_parallel_program_trains_the_same(trains_the_same):
    def train(kit):
        hidden, loss = network(kit, decay=0.5)
        hidden - kit.data("unused", [None, 4])
        program = kit.parallel(loss)
        return [kit.run({"x": X}, loss, program=program, use_prune=True)[0] for _ in range(4)]

    rec = trains_the_same(train, grads=True, params=True, every=2)
    assert rec["fc.w_0@GRAD"].steps == [0, 2]


def test_ops_added_after_compiling_are_not_run(kit):
    out = kit.fc(kit.data("x", [None, 3]), 1)
    kit.ops.assign(out * 2, out)
    program = kit.parallel()
    loss = kit.ops.mean(out)
    kit.sgd(loss)
    kit.start()
    before = kit.state()
    with featscope.watch() as rec:
        kit.run({"x": X}, out, program=program)
    assert f"{out.name}#1" in rec.names
    assert "compiled without it" in rec.skipped[loss.name]
    np.testing.assert_array_equal(kit.state()["fc_0.w_0"], before["fc_0.w_0"])


def test_a_watch_that_starts_late_sees_no_reused_memory(python):
    script = """
        import numpy as np
        from paddle import fluid
        import featscope

        x = fluid.data("x", [None, 1])
        doubled = x + x
        column = fluid.layers.reshape(doubled, [-1, 1])
        mean = fluid.layers.mean(column + fluid.layers.fill_constant([1], "float32", 100.0))
        exe = fluid.Executor(fluid.CPUPlace())
        program = fluid.CompiledProgram(fluid.default_main_program()).with_data_parallel()
        feed = {"x": np.ones((2, 1), "float32")}
        exe.run(program, feed, [mean])
        print(exe.run(program, feed, [mean, doubled, column], return_merged=False)[1][0].item())
        with featscope.watch(every=2) as rec:
            for _ in range(3):
                exe.run(program, feed, [mean])
        print(*rec[doubled].history("max"))
    """
    printed = python(script, env={"FLAGS_eager_delete_tensor_gb": "-1", "CPU_NUM": "2"}).stdout
    assert printed.split() == ["102.0", "2.0", "2.0"]
