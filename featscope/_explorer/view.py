"""The base of every widget: it loads the front end, and answers its numbered requests."""

from __future__ import annotations

import threading
from typing import Any, Mapping

import anywidget
import traitlets

from .._model import FeatscopeError
from . import control
from .assets import built, palettes
from .wire import pack


class View(anywidget.AnyWidget):
    """A subclass sets `mode`, which picks the root component in views.ts, and writes `_answer`."""

    _esm = traitlets.Unicode(built("widget.js")).tag(sync=True)
    _css = traitlets.Unicode(built("explorer.css")).tag(sync=True)

    mode = traitlets.Unicode(read_only=True).tag(sync=True)
    _palettes = traitlets.Bytes(palettes()).tag(sync=True)
    _control = traitlets.Dict(None, allow_none=True).tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        #: Requests come on the kernel's main thread and on its control thread.
        self._answering = threading.RLock()
        super().__init__(**traits)
        self.set_trait("_control", control.listen(self.model_id, self._reply))
        self.on_msg(_on_message)

    def _answer(self, kind: str, query: Mapping[str, Any]) -> Any:
        """Anything that `wire.pack` takes. It must touch neither Paddle nor pyplot."""
        raise NotImplementedError

    def _reply(self, request: Any) -> None:
        if not isinstance(request, dict) or "id" not in request:
            return
        try:
            with self._answering:
                reply = pack(self._answer(request["kind"], request["query"]))
        except Exception as error:  # The view shows it. Raised here, nobody would see it.
            self.send({"id": request["id"], "error": explain(error)})
        else:
            self.send({"id": request["id"]}, [reply])

    def close(self) -> None:
        if self.comm is not None:
            control.forget(self.model_id)
        super().close()


def explain(error: Exception) -> str:
    text = str(error) if isinstance(error, FeatscopeError) else f"{type(error).__name__}: {error}"
    return text.encode(errors="backslashreplace").decode()


def _on_message(view: View, content: Any, buffers: Any) -> None:
    view._reply(content)
