"""Two real CPU ranks under Paddle's launcher, on loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from compare.subjects import words

import featscope

TRAIN = """
import paddle

paddle.distributed.init_parallel_env()
rank = paddle.distributed.get_rank()
paddle.seed(0)
net = paddle.DataParallel(paddle.nn.Sequential(("fc", paddle.nn.Linear(2, 1))))
optimizer = paddle.optimizer.SGD(0.1, parameters=net.parameters())
for step in range(2):
    net(paddle.full([1, 2], rank + 1.0)).sum().backward()
    optimizer.step()
    optimizer.clear_grad()
"""


@pytest.mark.paddle(2, 3)
def test_each_rank_writes_its_own_file(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--nproc_per_node 2 --host 127.0.0.1 --master 127.0.0.1:{port} --max_restart 0"
    command = Path(sys.executable).with_name("featscope")
    script = [str(command), "run", "--grads", "--params", "-o", "run.featscope", "train.py"]
    done = subprocess.run(
        [sys.executable, "-m", "paddle.distributed.launch", *options.split(), *script],
        cwd=tmp_path,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PADDLE_DISTRI_BACKEND": "gloo"},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for rank in (0, 1):
        rec = featscope.load(tmp_path / "run.featscope", rank=rank)
        assert rec.steps == [0, 1]
        assert rec["input[input]"].last.mean == rank + 1
        # The mean over the ranks, which is what the optimizer used.
        np.testing.assert_array_equal(rec["fc.weight@GRAD"].last.values, [[1.5], [1.5]])
    ranks = (featscope.load(tmp_path / "run.featscope", rank=rank) for rank in (0, 1))
    comparison = featscope.compare(*ranks)
    assert comparison.inputs_differ
    assert "The recorded parameters agree" in words(comparison)
