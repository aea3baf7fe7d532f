"""Record an unchanged script.

The script keeps its arguments, its output and its exit code. Put featscope's options before it.
"""

from __future__ import annotations

import argparse
import atexit
import os
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import Any, Callable

from featscope._api import start
from featscope._api.flags import add_select_flag, add_watch_flags, watch_options
from featscope._api.tables import diagnosis, note_lines
from featscope._capture import Watch
from featscope._core import FeatscopeError, counted, printable
from featscope._engines.attach import when_imported
from featscope._outputs import output_path
from featscope._recording import reader_of

from .script import find_module, find_script
from .termination import Termination


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", "--path", metavar="RUN", help="the recording to write (required)"
    )
    add_select_flag(parser)
    add_watch_flags(parser)
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="SCRIPT is a module, as for `python -m`"
    )
    # One argument for both, since argparse would take a "--" out of the script's own.
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGS...]")


def run(flags: argparse.Namespace) -> Callable[[], None]:
    """Start the watch, and return what runs the script. How that ends is the script's affair."""
    command = flags.command[1:] if flags.command[:1] == ["--"] else flags.command
    if not command:
        raise FeatscopeError("Name the script to run: featscope run -o run.featscope train.py")
    if flags.output is None:
        raise FeatscopeError(
            "Name the recording with -o or --output, before the script: featscope run -o "
            f"run.featscope {'-m ' * flags.is_module}{command[0]}. All that comes after the script "
            "goes to the script."
        )
    script = find_module(command) if flags.is_module else find_script(command)
    options = watch_options(flags, flags.select, str(output_path(flags.output, "--output")))
    if not script.compiles:
        # A watch would put an empty recording in the place of the last run's.
        return partial(script.run, lambda error: None)
    watching = Watch(options)
    # The explanation comes last instead, where Paddle's long stack cannot push it off the screen.
    watching.announce = lambda failure: None
    ending = _Ending(watching, os.path.dirname(flags.output))
    termination = Termination(ending.finish)
    termination.install()
    # Exit handlers run once the script's threads have ended, the latest first.
    atexit.register(ending.finish)

    def outlast_only_the_script() -> None:
        atexit.register(ending.finish)  # The framework's own handlers unload its kernels.
        termination.renew()

    when_imported(outlast_only_the_script)
    threading.excepthook = partial(_thread_raised, watching, threading.excepthook)
    return partial(script.run, watching.crashes.record)


def _thread_raised(watching: Watch, hook: Callable[[Any], object], raised: Any) -> None:
    if raised.exc_value is not None:
        watching.crashes.thread_ended(raised.exc_value)
    hook(raised)


class _Ending:
    def __init__(self, watching: Watch, folder: str) -> None:
        self._recording = start(watching)
        self._folder = folder
        self._process: int | None = os.getpid()
        self._stderr = sys.stderr

    def finish(self) -> None:
        if self._process != os.getpid():  # A child that the script forked leaves through here too.
            return
        self._process = None
        self._recording.stop()
        report = self._report()
        # The script may have closed either stream.
        with suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
        with suppress(OSError, ValueError):
            print(report, file=self._stderr, flush=True)

    def _report(self) -> str:
        reader = reader_of(self._recording)
        steps = sum(len(stream.steps) for stream in self._recording.streams.values())
        path = os.path.join(self._folder, os.path.basename(reader.path))
        wrote = (
            f"featscope: recorded {counted(len(reader.names()), 'tensor')} and "
            f"{counted(steps, 'step')} in {printable(path)}."
        )
        # A script may have turned all warnings off, as PaddleDetection's does.
        notes = printable("\n".join(note_lines(reader)))
        return "\n\n".join(filter(None, [wrote, notes, diagnosis(reader)]))
