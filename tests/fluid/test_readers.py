"""Batches that come from a queue."""

import time

import numpy as np
import pytest
from fluid.kit import random

import featscope

pytestmark = pytest.mark.paddle
DEVICES = [1, pytest.param(2, marks=pytest.mark.paddle(1))]


def drain(kit, loader, program):
    loader.start()
    try:
        while True:
            kit.run(None, program=program)
    except kit.fluid.core.EOFException:
        loader.reset()


@pytest.mark.parametrize("devices", DEVICES)
def test_a_loop_that_fetches_nothing_and_ends_in_eof(trains_the_same, devices):
    batches = [[random(2, 3, seed=seed)] for seed in range(4)]

    def train(kit):
        x = kit.data("x", [None, 3])
        loader = kit.loader([x], batches)
        loss = kit.ops.mean(kit.fc(x, 2))
        kit.sgd(loss)
        kit.start()
        program = kit.main if devices == 1 else kit.parallel(loss)
        for _ in range(2):
            drain(kit, loader, program)
        return []

    rec = trains_the_same(train)
    assert (rec.steps, rec.failure, rec["x"].op) == (list(range(8 // devices)), None, "read")
    seen = np.concatenate([rec["x"].at(step).values for step in rec.steps])
    np.testing.assert_array_equal(seen, np.concatenate([batch[0] for batch in batches * 2]))


@pytest.mark.parametrize("devices", DEVICES)
def test_a_bad_batch_is_replayed_though_it_was_queued_before_the_watch(kit, devices):
    batches = [[np.array([[0, 1], [2, 9 if index == 3 else 3]])] for index in range(6)]
    ids = kit.data("ids", [None, 2], "int64")
    loader = kit.loader([ids], batches)
    loss = kit.ops.mean(kit.embedding(ids, [5, 3]))
    kit.sgd(loss)
    kit.start()
    program = kit.main if devices == 1 else kit.parallel(loss)
    loader.start()
    kit.run(None, program=program)
    while loader._thread is not None:
        time.sleep(0.001)
    with featscope.watch(select=loss, every=100) as rec, pytest.raises(Exception, match="9"):
        if devices == 2:
            kit.run(None, program=program)
        for _ in range(3):
            kit.run(None, program=program)
    assert (rec.failure.op, rec.failure.step) == ("lookup_table_v2", 2 if devices == 1 else 0)
    assert "9" in rec.failure.message
    assert "[1, 1]" in rec.failure.message
    (following,) = kit.run(None, ids, program=program)
    assert len(following) == 2 * devices
    loader.reset()


@pytest.mark.parametrize(
    ("batch", "words"),
    [([random(2, 3)], "supplied 1 tensor and 2"), ([random(2, 3), random(2, 3, 1)], "rank 3")],
)
def test_a_reader_that_does_not_match(kit, batch, words):
    x, y = kit.data("x", [None, 3]), kit.data("y", [None, 3])
    loader = kit.loader([x, y], [batch])
    kit.ops.mean(x + y)
    kit.start()
    with featscope.watch() as rec, pytest.raises(Exception, match="read"):
        drain(kit, loader, kit.main)
    loader.reset()
    assert rec.failure.op == "read"
    assert words in rec.failure.message


@pytest.mark.paddle(1)
def test_py_reader_with_a_slow_source_starves(kit):
    reader = kit.layers.py_reader(4, [[-1, 3]], ["float32"])
    x = kit.layers.read_file(reader)
    kit.ops.mean(x)

    def batches():
        for _ in range(14):
            time.sleep(0.06)
            yield [random(2, 3)]

    reader.decorate_tensor_provider(batches)
    kit.start()
    with featscope.watch() as rec:
        drain(kit, reader, kit.main)
    assert [finding.rule for finding in rec.findings] == ["starved-reader"]


def test_fetch_feeds_a_readers_program_and_leaves_the_queue_alone(kit):
    x = kit.data("x", [None, 3])
    loader = kit.loader([x], [[random(2, 3)]])
    doubled = x * 2
    kit.start()
    loader.start()
    rec = featscope.fetch(kit.main, random(4, 3, seed=1))
    np.testing.assert_array_equal(rec[doubled].last.values, random(4, 3, seed=1) * 2)
    np.testing.assert_array_equal(rec[x].last.values, random(4, 3, seed=1))
    np.testing.assert_array_equal(kit.run(None, x)[0], random(2, 3))
    loader.reset()
