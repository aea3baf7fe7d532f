"""Other processes, threads and folders."""

import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from store.runs import ENV, arrays_at, check_steps, edit, run_steps

import featscope
from featscope._store import database, opening

WRITER = """
import select, sys
from store.runs import arrays_at, run_steps

run = run_steps(1, path=sys.argv[1])
run.recording.save(sys.argv[1])
print(flush=True)
step = 1
while not select.select([sys.stdin], [], [], 0.001)[0]:
    run.step(arrays_at(step))
    step += 1
run.stop()
print(step)
"""


def test_another_process_reads_while_a_run_writes(tmp_path):
    path = tmp_path / "run.featscope"
    command = [sys.executable, "-W", "error::UserWarning", "-c", WRITER, path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={**os.environ, **ENV}, **pipes) as writer:
        writer.stdout.readline()
        following, counts = featscope.load(path), [0]
        while counts[-1] < 300 or len(set(counts)) < 5:
            assert writer.poll() is None
            for rec in following, featscope.load(path):
                largest = rec["ids"].history("max").tolist()
                assert largest == list(range(0, 5 * len(largest), 5))
                counts.append(len(largest))
                last = rec["ramp"].last
                assert last.values[0, 0] == last.min
        following.save(tmp_path / "meanwhile.featscope")
        total = int(writer.communicate(b"\n")[0])
    assert counts == sorted(counts)
    assert check_steps(following) == total
    assert counts[-1] <= check_steps(featscope.load(tmp_path / "meanwhile.featscope")) <= total


def test_threads_read_every_step_that_has_ended():
    run, wrong = run_steps(1), []
    ended = [1]

    def read():
        while ended[0] < 300:
            least = ended[0]
            largest = run.recording["ids"].history("max").tolist()
            if len(largest) < least or largest != list(range(0, 5 * len(largest), 5)):
                wrong.append(largest)
        wrong.append(None)

    reader = threading.Thread(target=read)
    reader.start()
    for step in range(1, 300):
        run.step(arrays_at(step))
        ended[0] += 1
    reader.join()
    assert wrong == [None]
    assert check_steps(run.stop()) == 300


def holding(path):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("BEGIN")
    connection.execute("SELECT count(*) FROM steps").fetchall()
    return closing(connection)


def test_a_slow_reader_does_not_hold_up_the_run(tmp_path):
    path = tmp_path / "run.featscope"
    run = run_steps(1, path=path)
    run.recording.save(path)
    with holding(path):
        for step in range(1, 200):
            run.step(arrays_at(step))
        assert check_steps(run.recording) == 200
    run.stop()
    assert check_steps(featscope.load(path)) == 200


def test_what_waits_for_a_reader_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "MAX_WAITING", 10_000)
    monkeypatch.setattr(opening, "PATIENCE", 0.05)
    path = tmp_path / "run.featscope"
    run = run_steps(1, path=path)
    run.recording.save(path)
    with holding(path), pytest.raises(featscope.FeatscopeError, match="keeps it locked"):
        for step in range(1, 5000):
            run.step(arrays_at(step))
    run.stop()
    assert check_steps(featscope.load(path)) == 1


def test_a_closed_recording_is_one_file_with_a_rollback_journal(tmp_path):
    """A write-ahead log needs shared memory, which a network file system does not give."""
    run = run_steps(5, path=tmp_path / "run.featscope")
    assert {path.suffix for path in tmp_path.iterdir()} <= {".featscope", ".featscope-journal"}
    run.stop()
    assert os.listdir(tmp_path) == ["run.featscope"]
    assert edit(tmp_path / "run.featscope", "PRAGMA journal_mode") == [("delete",)]


def test_a_read_only_folder(python, tmp_path):
    """It holds a finished run, and one that was killed in the middle of a transaction."""
    script = """
        import os, pathlib, signal, featscope
        from featscope._store import store
        from store.runs import *

        run_steps(5, path="folder/finished.featscope").stop()
        if not os.fork():
            run = run_steps(3, 200_000, path="folder/killed.featscope")
            run.recording.save("folder/killed.featscope")
            write_values = store.write_values
            store.write_values = lambda *all: (write_values(*all), os.kill(os.getpid(), 9))
            run.step(arrays_at(3, 200_000))
        os.wait()

        def contents():
            return {path.name: path.read_bytes() for path in pathlib.Path("folder").iterdir()}

        before = contents()
        assert "killed.featscope-journal" in before
        for name in before:
            os.chmod(f"folder/{name}", 0o444)
        os.chmod("folder", 0o555)
        obey_permissions()
        assert not os.access("folder", os.W_OK)
        assert check_steps(featscope.load("folder/finished.featscope")) == 5
        assert check_steps(featscope.load("folder/killed.featscope"), 200_000) == 3
        assert contents() == before
        os.chmod("folder", 0o755)
    """
    python(script, env=ENV)


def test_a_forked_worker_reads_and_leaves_the_file_alone(python):
    script = """
        import os, sys
        from store.runs import *

        for path in None, "run.featscope":
            run = run_steps(3, path=path)
            run.watch.store._database.flush()
            if not os.fork():
                assert check_steps(run.recording) == 3
                run.step(arrays_at(99))
                sys.exit(0)  # with its exit handlers, unlike most workers
            assert os.wait()[1] == 0
            run.step(arrays_at(3))
            assert check_steps(run.stop()) == 4
    """
    python(script, env=ENV)


def test_a_run_that_was_replaced_says_so(tmp_path):
    path = tmp_path / "run.featscope"
    run = run_steps(2, path=path)
    following = featscope.load(path)
    run.stop()
    run_steps(3, path=path, overwrite=True).stop()
    with pytest.raises(featscope.FeatscopeError, match="has been replaced"):
        following.steps  # noqa: B018
