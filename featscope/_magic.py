"""`%featscope` and `%%featscope`."""

from __future__ import annotations

import argparse
import ast
import keyword
import os
import shlex
from contextlib import contextmanager
from typing import Any, Iterator

from IPython.core.magic import Magics, line_cell_magic, magics_class

from . import _api, _engines
from ._api.display import show, showing
from ._api.flags import Parser, add_watch_flags, watch_options
from ._capture import Watch
from ._model import FeatscopeError
from ._recording import reader_of

_USAGE = """
  %%%%featscope [SELECT...] [options]     record this cell
  %%featscope on [SELECT...] [options]   record from here on, across cells
  %%featscope off                        stop that
  %%featscope [SELECT...]                explore the latest recording
  %%featscope shapes [EXPR]              shapes of a program or model, with no run"""


@magics_class
class FeatscopeMagics(Magics):
    _across_cells: _api.Recording | None = None

    @line_cell_magic
    def featscope(self, line: str, cell: str | None = None) -> Any:
        """Record and explore the tensors of a PaddlePaddle model. See `%featscope --help`."""
        first, _, rest = line.strip().partition(" ")
        with _without_traceback():
            if cell is None and first == "shapes" and rest.strip() not in ("-h", "--help"):
                return self._shapes(rest.strip())
            is_command = first in ("on", "off", "shapes")
            flags = _parse(rest if is_command else line)
            if flags is None:
                return None
            if cell is not None and is_command:
                raise FeatscopeError(
                    f"`{first}` goes with one percent sign: %featscope {first}. To select a "
                    f"tensor called {first}, write %%featscope -- {first}."
                )
            if cell is None:
                {"on": self._on, "off": self._off}.get(first, self._explore)(flags)
                return None
            recording = self._start(flags)
        # The watch stops before its result is shown, and also if the explorer cannot be.
        with recording, showing(reader_of(recording), cell=line + cell), recording:
            return self._run(cell)

    def _start(self, flags: argparse.Namespace) -> _api.Recording:
        recording = _api.start(Watch(watch_options(flags, flags.select, flags.path)))
        if flags.name:
            self.shell.user_ns[flags.name] = recording
        return recording

    def _run(self, cell: str) -> Any:
        """Run the cell's body in the user's namespace, and let its exception fail the cell."""
        # The blank line stands for the magic's own, so that line numbers match the notebook's.
        source = "\n" * (len(cell) - len(cell.lstrip("\n")) + 1) + self.shell.transform_cell(cell)
        compiler = self.shell.compile
        file = compiler.cache(source, self.shell.execution_count, raw_code=source)
        tree = self.shell.transform_ast(compiler.ast_parse(source, filename=file))
        shows_value = tree.body and isinstance(tree.body[-1], ast.Expr)
        last = tree.body.pop() if shows_value and not cell.rstrip().endswith(";") else None
        namespaces = self.shell.user_global_ns, self.shell.user_ns
        exec(compiler(tree, file, "exec"), *namespaces)
        return last and eval(compiler(ast.Expression(last.value), file, "eval"), *namespaces)

    def _on(self, flags: argparse.Namespace) -> None:
        self._stop()
        self._across_cells = self._start(flags)
        self.shell.events.register("post_run_cell", self._publish)
        show(reader_of(self._across_cells))

    def _off(self, flags: argparse.Namespace) -> None:
        _refuse_options(flags, "%featscope off takes no selectors or options.", selectors=True)
        recording = self._stop()
        if recording is None:
            print("Nothing is being recorded. `%featscope on` starts.")
        else:
            show(reader_of(recording))

    def _stop(self) -> _api.Recording | None:
        recording, self._across_cells = self._across_cells, None
        if recording is not None:
            self.shell.events.unregister("post_run_cell", self._publish)
            recording.stop()
        return recording

    def _publish(self, result: Any = None) -> None:
        """A dygraph step stays open until the next call, which may be many cells away."""
        if self._across_cells is not None:
            reader_of(self._across_cells)

    def _explore(self, flags: argparse.Namespace) -> None:
        _refuse_options(flags, "Those options are for recording: use %%featscope or %featscope on.")
        recording = _api.latest()
        if recording is None:
            raise FeatscopeError(
                "Nothing has been recorded yet. Put %%featscope, with two percent signs, on the "
                "first line of a cell that runs a model, or use %featscope on."
            )
        if flags.name:
            self.shell.user_ns[flags.name] = recording
        show(reader_of(recording), flags.select)

    def _shapes(self, expression: str) -> _api.Shapes:
        target = self.shell.ev(expression) if expression else _engines.default_program()
        return _api.shapes(*target) if isinstance(target, tuple) else _api.shapes(target)


def _parser() -> Parser:
    parser = Parser(
        prog="%featscope",
        usage=_USAGE,
        epilog="To select a tensor called on, off or shapes, put -- before it.",
    )
    parser.add_argument(
        "select", nargs="*", metavar="SELECT", help="conv*, op:conv2d, or !pattern to exclude"
    )
    add_watch_flags(parser)
    parser.add_argument("--path", metavar="P", help="write the recording to this file")
    parser.add_argument("--as", dest="name", metavar="NAME", help="put the recording in NAME")
    return parser


def _parse(line: str) -> argparse.Namespace | None:
    """The line's selectors and options, or None if it only asked for help."""
    try:
        words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    except ValueError as error:
        raise FeatscopeError(f"Cannot read the magic's line: {error}.") from None
    # argparse cannot mix "--" with selectors that stand on both sides of an option.
    escape = words.index("--") if "--" in words else len(words)
    escaped = words[escape + 1 : escape + 2]
    try:
        flags = _parser().parse_intermixed_args(words[:escape] + words[escape + 2 :])
    except SystemExit:
        return None
    flags.select = escaped + flags.select
    if flags.name and (not flags.name.isidentifier() or keyword.iskeyword(flags.name)):
        raise FeatscopeError(f"--as needs a Python name, such as rec, not {flags.name!r}.")
    return flags


def _refuse_options(flags: argparse.Namespace, message: str, selectors: bool = False) -> None:
    allowed = () if selectors else ("select", "name")
    defaults = vars(_parser().parse_args([]))
    if any(value != defaults[name] for name, value in vars(flags).items() if name not in allowed):
        raise FeatscopeError(message)


@contextmanager
def _without_traceback() -> Iterator[None]:
    """Have IPython show a FeatscopeError as its message alone."""
    try:
        yield
    except FeatscopeError as error:
        lines = [f"FeatscopeError: {error}"]
        error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]
        raise


def register(shell: Any) -> None:
    # Registering again would lose hold of a watch that `%featscope on` started.
    if "FeatscopeMagics" not in shell.magics_manager.registry:
        shell.register_magics(FeatscopeMagics)
