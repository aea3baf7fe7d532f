"""Record an unchanged script.

The script keeps its arguments, its output and its exit code. Put featscope's options before it.
"""

from __future__ import annotations

import argparse
import builtins
import os
import sys
import types
from importlib.machinery import SourceFileLoader

from .._api import start
from .._api.flags import add_select_flag, add_watch_flags, watch_options
from .._api.tables import diagnosis
from .._capture import Watch
from .._model import FeatscopeError, counted, printable
from .._recording import Reader, reader_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", "--path", required=True, metavar="RUN", help="the recording to write"
    )
    add_select_flag(parser)
    add_watch_flags(parser)
    # One argument for both, since argparse would take a "--" out of the script's own.
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS...]")


def run(flags: argparse.Namespace) -> int:
    command = flags.command[1:] if flags.command[:1] == ["--"] else flags.command
    if not command:
        raise FeatscopeError("Name the script to run: featscope run -o run.featscope train.py")
    source = _read(command[0])
    watching = Watch(watch_options(flags, flags.select, flags.output))
    # The explanation comes last instead, where Paddle's long stack cannot push it off the screen.
    watching.announce = lambda failure: None
    process = os.getpid()
    recording = start(watching)
    try:
        return _run_as_main(source, command)
    finally:
        if os.getpid() == process:  # A child that the script forked leaves through here too.
            recording.stop()
            _report(reader_of(recording))


def _read(script: str) -> bytes:
    try:
        with open(script, "rb") as file:
            return file.read()
    except OSError as error:
        raise FeatscopeError(
            f"Cannot read the script {script}: {error.strerror}. Give the path of a Python file, "
            "with no `python` before it."
        ) from None


def _run_as_main(source: bytes, command: list[str]) -> int:
    """Run as `python script.py` would. runpy would empty `__main__` before the exit handlers."""
    path = os.path.abspath(command[0])
    main = types.ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __builtins__=builtins, __cached__=None, __loader__=loader)
    sys.modules["__main__"] = main
    sys.argv = command
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except (Exception, KeyboardInterrupt) as error:
        below_this_frame = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(below_this_frame), below_this_frame)
        return 130 if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _report(reader: Reader) -> None:
    steps = sum(len(reader.store.steps(stream)) for stream in reader.streams())
    wrote = (
        f"featscope: recorded {counted(len(reader.names()), 'tensor')} and "
        f"{counted(steps, 'step')} in {printable(os.path.relpath(reader.store.path))}."
    )
    sys.stdout.flush()
    print("\n\n".join(filter(None, [wrote, diagnosis(reader)])), file=sys.stderr)
