"""Taps on a plain Executor."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fluid.kit import next_line, random

import featscope

pytestmark = pytest.mark.paddle
X = random(4, 3)


def regression(kit, decay=None):
    x = kit.data("x", [None, 3])
    out = kit.fc(x, 2, "fc")
    loss = kit.ops.mean(out * out)
    kit.sgd(loss, decay)
    kit.start()
    return out, loss


def test_parameters_are_from_before_the_update_and_gradients_from_before_the_decay(kit):
    out, loss = regression(kit, decay=0.5)
    before = kit.state()
    with featscope.watch(grads=True, params=True) as rec:
        kit.run({"x": X}, loss)
    y = X @ before["fc.w_0"] + before["fc.b_0"]
    np.testing.assert_array_equal(rec["fc.w_0"].last.values, before["fc.w_0"])
    assert not np.array_equal(kit.state()["fc.w_0"], before["fc.w_0"])
    np.testing.assert_allclose(rec[out].grad.last.values, y / 4, atol=1e-6)
    np.testing.assert_allclose(rec["fc.w_0"].grad.last.values, X.T @ y / 4, atol=1e-6)
    assert not rec.skipped


def test_a_sparse_gradient_is_recorded_dense(trains_the_same):
    def train(kit):
        ids = kit.data("ids", [None, 2], "int64")
        loss = kit.sum(kit.embedding(ids, [5, 3], is_sparse=True))
        kit.sgd(loss)
        kit.start()
        return [kit.run({"ids": np.array([[1, 3], [3, 3]])}, loss)[0] for _ in range(2)]

    rec = trains_the_same(train, grads=True, params=True)
    expected = np.repeat([[0], [1], [0], [3], [0]], 3, axis=1)
    np.testing.assert_array_equal(rec["embedding_0.w_0@GRAD"].last.values, expected)


def test_each_write_of_a_variable_is_a_tensor(kit):
    x = kit.data("x", [None, 3])
    y = x * 2
    total = kit.sum(y)
    kit.ops.assign(y + 1, y)
    kit.ops.assign(y * 5, x)
    with featscope.watch() as rec:
        fetched = kit.run({"x": X.copy()}, y, total)
    np.testing.assert_array_equal(rec[f"{y.name}#1"].last.values, X * 2)
    np.testing.assert_array_equal(rec[y].last.values, fetched[0])
    assert (rec[y].name, rec[y].op) == (y.name, "assign")
    assert rec[total].inputs == [f"{y.name}#1"]
    np.testing.assert_array_equal(rec["x"].last.values, X)
    np.testing.assert_array_equal(rec["x#2"].last.values, (X * 2 + 1) * 5)


def test_pruned_branches_stay_pruned(kit):
    x, label = kit.data("x", [None, 3]), kit.data("label", [None, 3])
    doubled = x * 2
    kit.ops.assign(doubled + 1, doubled)
    out = doubled + 0
    error = doubled - label
    with featscope.watch() as rec:
        (fetched,) = kit.run({"x": X}, out, use_prune=True)
    np.testing.assert_array_equal(fetched, X * 2 + 1)
    np.testing.assert_array_equal(rec[f"{doubled.name}#1"].last.values, X * 2)
    assert "pruned" in rec.skipped[error.name]


def test_an_optimizer_in_the_fetch_list_runs_alone(trains_the_same):
    def train(kit):
        x = kit.data("x", [None, 3])
        first, second = (kit.ops.mean(kit.fc(x, 2, name)) for name in "ab")
        update = kit.sgd(first)
        kit.sgd(second)
        kit.start()
        return [kit.run({"x": X}, first, update)[0] for _ in range(3)]

    rec = trains_the_same(train)
    assert "a.tmp_0" in rec.names
    assert "b.tmp_0" in rec.skipped


def test_a_cached_program_in_a_scope_of_its_own(kit):
    x = kit.data("x", [None, 3])
    out = kit.fc(x, 2, "fc")
    kit.ops.assign(out * 2, out)
    scope = kit.fluid.core.Scope()
    kit.exe.run(kit.startup, scope=scope)
    weight = np.array(scope.find_var("fc.w_0").get_tensor())
    for seed in range(3):
        batch = random(4, 3, seed=seed)
        with featscope.watch(params=True) as rec:
            (fetched,) = kit.run({"x": batch}, out, scope=scope, use_program_cache=True)
        np.testing.assert_allclose(fetched, batch @ weight * 2, atol=1e-6)
        np.testing.assert_array_equal(rec[f"{out.name}#1"].last.values * 2, fetched)
        np.testing.assert_array_equal(rec["fc.w_0"].last.values, weight)


def test_results_keep_their_form_and_their_values(kit):
    out, loss = regression(kit)
    with featscope.watch():
        first = kit.exe.run(feed={"x": X}, fetch_list=[[out, loss.name], out])
        kept = first[0].copy()
        (raw,) = kit.exe.run(feed={"x": X}, fetch_list=out, return_numpy=False)
        assert kit.exe.run(feed={"x": X}) == []
    assert [type(each) for each in first] == [np.ndarray] * 3
    assert first[0].flags.writeable
    np.testing.assert_array_equal(first[0], kept)
    np.testing.assert_array_equal(first[2], kept)
    assert isinstance(raw, kit.fluid.core.LoDTensor)


def test_a_ragged_tensor_is_recorded_and_its_fetch_still_refused(kit):
    x = kit.data("x", [None, 3], lod_level=1)
    doubled = x * 2
    total = kit.sum(doubled)
    feed = {"x": kit.ragged(X, [1, 3])}
    with featscope.watch(samples=1) as rec:
        kit.run(feed, total)
        with pytest.raises(RuntimeError, match="LoD"):
            kit.run(feed, x)
    assert [list(level) for level in rec["x"].at(0).lod] == [[1, 3]]
    np.testing.assert_array_equal(rec["x"].at(0).values, X[:1])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "float64"])
def test_dtypes(kit, dtype):
    values = np.arange(12, dtype="float32").reshape(4, 3)
    cast = kit.ops.cast(kit.data("x", [None, 3]), dtype)
    snap = featscope.fetch(kit.main, values)[cast].last
    assert snap.dtype == dtype
    np.testing.assert_array_equal(snap.values, values.astype(dtype))


@pytest.mark.paddle(2, 3)
def test_bfloat16_complex_and_scalars(kit):
    x = kit.data("x", [None, 3])
    short, wide, total = x.astype("bfloat16"), kit.ops.complex(x, x), kit.sum(x)
    rec = featscope.fetch(kit.main, X)
    assert rec[short].last.dtype == "bfloat16"
    np.testing.assert_allclose(rec[short].last.values, X, rtol=2**-7)
    np.testing.assert_array_equal(rec[wide].last.values, X + 1j * X)
    assert rec[total].last.shape == ()
    np.testing.assert_allclose(rec[total].last.values, X.sum(), rtol=1e-5)


def test_an_empty_tensor_keeps_its_shape(kit):
    x = kit.data("x", [None, 3])
    found = (kit.ops.where if kit.is_old else kit.ops.nonzero)(kit.ops.cast(x * 0, "bool"))
    with featscope.watch() as rec:
        kit.run({"x": X})
    assert rec[found].last.shape == (0, 2)


def test_tensors_know_their_op_line_inputs_and_scope(kit):
    image = kit.data("image", [None, 1, 6, 6])
    with kit.fluid.framework.name_scope("stem"):
        line = next_line()
        features = kit.nn.conv2d(image, 2, 3, bias_attr=False)
    normalised = kit.nn.batch_norm(features)
    kit.start()
    rec = featscope.fetch(kit.main, random(2, 1, 6, 6))
    assert rec.names == ["image", features.name, normalised.name]
    assert (rec[features].op, rec[features].source) == ("conv2d", line)
    assert rec[normalised].inputs == [features.name]
    assert featscope.fetch(kit.main, random(2, 1, 6, 6), "stem*").names == [features.name]


@pytest.mark.parametrize("batch", [None, 6])
def test_only_a_batch_axis_is_cut_to_samples(kit, batch):
    x = kit.data("x", [batch, 5, 7])
    time_major = kit.ops.transpose(x, [1, 0, 2])
    back = kit.ops.transpose(time_major * 2, [1, 0, 2])
    rows = kit.ops.reshape(x, [-1, 7])
    shapes = {
        back: (2, 5, 7),
        time_major: (5, 6, 7),
        rows: (30, 7),
        kit.sum(x, 0): (5, 7),
        kit.sum(time_major, 0): (2, 7),
        kit.ops.stack([x, x, x]): (3, 6, 5, 7),
        kit.ops.shape(x): (3,),
    }
    with featscope.watch(samples=2) as rec:
        kit.run({"x": random(6, 5, 7)})
    assert [rec[variable].last.values.shape for variable in shapes] == list(shapes.values())


def test_a_program_that_grows_is_followed(kit):
    doubled = kit.data("x", [None, 3]) * 2
    with featscope.watch() as rec:
        kit.run({"x": X}, doubled)
        later = doubled + 1
        kit.run({"x": X}, later)
    assert (rec[doubled].steps, rec[later].steps) == ([0, 1], [1])


def test_a_variable_stands_for_itself_in_a_clone_and_not_in_a_stranger(kit):
    out, _ = regression(kit)
    clone = kit.main.clone(for_test=True)
    assert featscope.fetch(clone, X, out).names == [out.name]
    stranger = kit.fluid.framework.Program()
    with kit.fluid.framework.program_guard(stranger), kit.fluid.unique_name.guard():
        assert kit.fc(kit.data("x", [None, 3]), 2, "fc").name == out.name
    with pytest.raises(featscope.FeatscopeError):
        featscope.watch(stranger, out)


def test_saving_and_loading_are_no_steps_and_a_loaded_model_is_watched(kit, tmp_path):
    with featscope.watch() as rec:
        out, _ = regression(kit)
        path = str(tmp_path / "model")
        if kit.is_old:
            kit.fluid.io.save_inference_model(path, ["x"], [out], kit.exe)
            program, _, targets = kit.fluid.io.load_inference_model(path, kit.exe)
        else:
            kit.paddle.static.save_inference_model(
                path, [kit.main.block(0).var("x")], [out], kit.exe
            )
            program, _, targets = kit.paddle.static.load_inference_model(path, kit.exe)
        (fetched,) = kit.run({"x": X}, *targets, program=program)
    assert (len(rec.streams), rec.steps) == (1, [0])
    np.testing.assert_array_equal(rec[out.name].last.values, fetched)
    np.testing.assert_array_equal(rec["x"].last.values, X)


@pytest.mark.paddle(2, 3)
def test_a_layer_selects_its_ops(kit):
    nn = kit.paddle.nn
    block = nn.Sequential(nn.Linear(3, 3), nn.ReLU())
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), block, nn.Linear(3, 3))
    model(kit.data("x", [None, 3]))
    kit.start()
    names = featscope.fetch(kit.main, X).names
    assert featscope.fetch(kit.main, X, model[1]).names == names[3:5]
    assert featscope.fetch(kit.main, X, block).names == names[5:8]
    assert featscope.fetch(kit.main, X, model).names == names[1:]


@pytest.mark.paddle(2, 3)
def test_a_layer_does_not_take_its_neighbours_ops(kit):
    nn = kit.paddle.nn

    class Preactivated(nn.Layer):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(3, 3, bias_attr=False)

        def forward(self, x):
            return self.fc(x * 2)

    model = nn.Sequential(Preactivated(), Preactivated(), nn.Linear(3, 3), nn.Dropout())
    model(kit.data("x", [None, 3]))
    kit.start()
    names = featscope.fetch(kit.main, X).names
    for layer, expected in zip(model.children(), (names[1:3], names[3:5], names[5:7])):
        assert featscope.fetch(kit.main, X, layer).names == expected


@pytest.mark.paddle(2)
def test_a_learning_rate_schedule_reaches_the_copy_with_probes(trains_the_same):
    def train(kit):
        out = kit.fc(kit.data("x", [None, 3]), 2)
        loss = (out * out).mean()
        schedule = kit.optimizer.lr.ExponentialDecay(0.1, 0.5)
        clip = kit.paddle.nn.ClipGradByGlobalNorm(0.01)
        kit.optimizer.SGD(schedule, grad_clip=clip).minimize(loss)
        kit.start()
        for _ in range(3):
            yield kit.run({"x": X}, loss)[0]
            schedule.step()

    rec = trains_the_same(train, grads=True, params=True)
    assert rec["fc_0.w_0@GRAD"].last.max > 0.01


def test_threads_may_run_one_program(kit):
    doubled = kit.data("x", [2]) * 2
    flags, flag = kit.fluid.core.globals(), "FLAGS_new_executor_sequential_run"

    def work(number):
        executor, own = kit.fluid.Executor(kit.place), kit.scope.new_scope()
        feed = {"x": np.full(2, number, "float32")}
        return {executor.run(kit.main, feed, [doubled], scope=own)[0][0] for _ in range(10)}

    with featscope.watch() as rec, ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, (1, 2))) == [{2}, {4}]
    assert sorted(rec["x"].history("max")) == [1] * 10 + [2] * 10
    np.testing.assert_array_equal(rec[doubled].history("max"), rec["x"].history("max") * 2)
    assert flag not in flags or not flags[flag]


def test_a_parameter_that_is_written_after_the_update_keeps_its_gradient(kit):
    kit.sgd(kit.sum(kit.fc(kit.data("x", [None, 3]), 1, "fc")))
    weight = kit.main.global_block().var("fc.w_0")
    kit.ops.assign(weight * 0.5, weight)
    kit.start()
    with featscope.watch(grads=True, params=True) as rec:
        kit.run({"x": np.ones((4, 3), "float32")})
    assert rec["fc.w_0"].grad.last.values.tolist() == [[4], [4], [4]]


def test_a_program_with_no_backward_pass_says_why_it_has_no_gradients(kit):
    doubled = kit.data("x", [2]) * 2
    with featscope.watch(grads=True) as rec:
        kit.run({"x": np.ones(2, "float32")}, doubled)
    assert "backward pass" in str(rec)


@pytest.mark.paddle(1, 2)
def test_training_from_a_dataset_says_that_it_is_not_recorded(kit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Paddle leaves a description of the run in the working folder.
    x = kit.data("x", [None, 3])
    kit.sgd(kit.sum(kit.fc(x, 1, "fc")))
    kit.start()
    if kit.is_old:
        dataset = kit.fluid.DatasetFactory().create_dataset()
        dataset.set_use_var([x])
    else:
        dataset = kit.paddle.distributed.QueueDataset()
        dataset.init(use_var=[x])
    (tmp_path / "rows").write_text("3 1 2 3\n")
    dataset.set_filelist([str(tmp_path / "rows")])
    with pytest.warns(UserWarning, match="train_from_dataset"), featscope.watch():
        kit.exe.train_from_dataset(kit.main, dataset, thread=1)
    np.testing.assert_allclose(kit.state()["fc.b_0"], [-0.1])


@pytest.mark.paddle(2)
def test_an_attribute_that_is_a_variable(kit):
    x, axis = np.ones((2, 3), "float32"), kit.full([1], 1, "int64")
    summed = kit.paddle.cumsum(kit.data("x", [None, 3]), axis)
    with featscope.watch() as rec:
        kit.run({"x": x}, summed)
    np.testing.assert_array_equal(rec[summed].last.values, x.cumsum(1))
    np.testing.assert_array_equal(featscope.fetch(kit.main, x)[summed].last.values, x.cumsum(1))
