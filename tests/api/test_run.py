"""`featscope run` ends as `python` does, and records until then."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from arrays import record

import featscope

RUN = ["-m", "featscope", "run", "-o", "run.featscope"]
ENDINGS = {
    "exception": "def main():\n    raise KeyError('lr')\nmain()",
    "message": "raise SystemExit('no data')",
    "interrupt": "raise KeyboardInterrupt",
    "closed-stdout": "import sys\nwith open('log.txt', 'w') as sys.stdout: print('epoch 1')",
    "closed-stderr": "import sys\nsys.stderr.close()",
    "removed-folder": "import os\nos.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')",
    "own-sigterm": """
import os, signal, sys, time
print(signal.getsignal(signal.SIGTERM), signal.signal(signal.SIGTERM, lambda *_: sys.exit(9)))
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(60)""",
    "forked-child-terminated": """
import os, signal, time
hear, tell = os.pipe()
child = os.fork()
if not child:
    os.write(tell, b"!")
    time.sleep(60)
    os._exit(1)
os.read(hear, 1)
os.kill(child, signal.SIGTERM)
print(os.waitpid(child, 0)[1])""",
    "sigterm-while-stuck": """
import ctypes, os, signal, threading
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
lock, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
libc.pthread_mutex_lock(lock); libc.pthread_mutex_lock(lock)""",
}


def execute(folder, *arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=200)


@pytest.mark.paddle(1, 3)
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_script_ends_as_it_would_alone(tmp_path, ending):
    script = tmp_path / "train.py"
    script.write_text(ENDINGS[ending])
    alone, watched = execute(tmp_path, script), execute(tmp_path, *RUN, script)
    assert (watched.returncode, watched.stdout) == (alone.returncode, alone.stdout)
    assert watched.stderr.startswith(alone.stderr)
    assert watched.stderr.count("Traceback") == alone.stderr.count("Traceback")


@pytest.mark.paddle(1, 3)
@pytest.mark.parametrize("command", [["-m", "tools"], ["tools"]])
def test_a_module_or_a_folder_runs_as_it_would_alone(tmp_path, command):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "__main__.py").write_text(
        "import os, sys\n"
        "print(__name__, __package__, *map(os.path.abspath, [sys.argv[0], sys.path[0]]))\n"
        "print(sys.argv[1:]); sys.exit(4)\n"
    )
    command = [*command, "-o", "lr=1", "--every", "-m"]
    alone, watched = execute(tmp_path, *command), execute(tmp_path, *RUN, *command)
    assert (watched.returncode, watched.stdout) == (4, alone.stdout)


TRAINING = """
import atexit, os, signal, threading, time, paddle
model = paddle.nn.Linear(4, 4)
def step(value=1.0):
    model(paddle.full([2, 4], value)).sum().backward()
step()
"""


@pytest.mark.paddle(3)
def test_a_script_that_turns_warnings_off_still_hears_of_a_mistyped_selector(tmp_path):
    script = "import warnings, paddle\nwarnings.filterwarnings('ignore')\n"
    script += "paddle.nn.Sequential(('body', paddle.nn.Linear(4, 4)))(paddle.ones([2, 4]))"
    (tmp_path / "train.py").write_text(script)
    told = execute(tmp_path, *RUN, "--select", "bdy*", "train.py").stderr
    assert 'Note: No tensor matches "bdy*". Closest: body. ' in told
    assert "or give no selector." in told
    assert "NaN and Inf" not in told


@pytest.mark.paddle(3)
def test_threads_and_exit_handlers_are_recorded(tmp_path):
    (tmp_path / "train.py").write_text(
        TRAINING + "atexit.register(step)\n"
        "def later():\n    threading.main_thread().join(); step(); step()\n"
        "threading.Thread(target=later).start()\n"
    )
    assert execute(tmp_path, *RUN, "train.py").returncode == 0
    assert featscope.load(tmp_path / "run.featscope").steps == [0, 1, 2, 3]


@pytest.mark.paddle(3)
def test_sigterm_keeps_the_last_step_and_its_finding(tmp_path):
    (tmp_path / "train.py").write_text(
        TRAINING + "step(float('nan'))\n"
        "try:\n    os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)\n"
        "finally:\n    print('unwound')\n"
    )
    done = execute(tmp_path, *RUN, "train.py")
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, "")
    assert "non-finite at step 1" in done.stderr
    assert featscope.load(tmp_path / "run.featscope").steps == [0, 1]


@pytest.mark.paddle(1, 3)
@pytest.mark.parametrize("command", [["train.py"], ["-m", "train"]])
def test_a_syntax_error_leaves_the_last_recording(tmp_path, command):
    record([{"x": np.float32([1])}]).save(tmp_path / "run.featscope")
    (tmp_path / "train.py").write_text("x = (")
    done = execute(tmp_path, *RUN, "--overwrite", *command)
    assert done.returncode == 1 and done.stderr.splitlines()[-1].startswith("SyntaxError")
    assert featscope.load(tmp_path / "run.featscope").names == ["x"]
