"""Ctrl-C at a chosen moment of featscope's own work."""

import gc
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


def interrupted_at(event, work):
    """Press Ctrl-C as featscope enters or leaves its nth function. False if there were fewer."""
    left, places = [event], []

    def count(frame, kind, argument):
        # Closing an unfinished generator looks like a call too, but no signal is handled in that.
        if (
            f"featscope{os.sep}_" in frame.f_code.co_filename
            and frame.f_code.co_name != "<genexpr>"
        ):
            left[0] -= 1
            if not left[0]:
                places.append((kind, frame.f_code, frame.f_lineno))
                signal.raise_signal(signal.SIGINT)

    # Python swallows an interrupt in a finalizer, such as that of an earlier test's recording.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        sys.setprofile(count)
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
        if was_collecting:
            gc.enable()
    assert not places, f"Ctrl-C was swallowed at {places}"
    return False


@contextmanager
def meanwhile(chore):
    """Another thread does the chore over and over, and gets its turn as often as Python allows."""
    done, interval = threading.Event(), sys.getswitchinterval()

    def repeat():
        while not done.is_set():
            chore()
            time.sleep(0)

    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
            sys.setswitchinterval(interval)
        repeating.result()
