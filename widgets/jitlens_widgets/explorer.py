"""The widget. Python draws one tab at a time as HTML; the scripts in `assets/` show it and report clicks."""

from __future__ import annotations

import os
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from IPython.display import display

from jitlens import settings
from jitlens.records import budget
from jitlens.records.measurement import Measurement
from jitlens.records.sweep import Sweep
from jitlens.records.trace import Trace
from jitlens_widgets import export, frame, static, tabs, terminal, worker
from jitlens_widgets.study import Study
from jitlens_widgets.view import TABS, View

_VIEW_TYPE = "application/vnd.jupyter.widget-view+json"
_drawing = threading.RLock()  # matplotlib's style is global, and `hold_sync` is not for two threads


class Explorer(anywidget.AnyWidget):
    """Shows a Trace. `trace` and `measurement` are those of the options that are chosen now.

    Its methods return when they are done. The same actions from the page run in the background.
    """

    _esm = frame.SCRIPT + "\nexport default { render };\n"
    _css = frame.STYLE

    tab = traitlets.Enum(TABS, TABS[0]).tag(sync=True)
    choices: Any = traitlets.Dict().tag(sync=True)  # what is picked inside the tabs
    options: Any = traitlets.Dict().tag(sync=True)
    controls: Any = traitlets.List().tag(sync=True)  # the checkboxes and menus for the options
    unused: Any = traitlets.List().tag(sync=True)  # the passes that changed nothing
    flags = traitlets.Unicode().tag(sync=True)
    verdict = traitlets.Unicode().tag(sync=True)
    panel = traitlets.Unicode().tag(sync=True)  # the open tab
    busy: Any = traitlets.Dict().tag(sync=True)  # what is under way, and how far it is
    error = traitlets.Unicode().tag(sync=True)

    def __init__(
        self, trace: Trace, tab: str = TABS[0], make_inputs: Callable[[int], Any] | None = None
    ) -> None:
        """With `make_inputs`, a sweep follows the first measurement."""
        self.study, self._make_inputs = Study(trace), make_inputs
        super().__init__(tab=tab, controls=frame.controls(trace), **frame.header(View(self.study, {})))
        self._jobs: dict[budget.Job, bool] = {}  # those from the page, and whether a new click ends them
        self._pending: list[Callable[[Trace], dict[str, Any]]] = []  # changes of options from the page
        self._step: tuple[str, float, float] | None = None  # of a job with several: its name, start and end
        self._is_setting = False
        self.observe(self._on_navigation, ["tab", "choices"])
        self.on_msg(self._on_message)

    @property
    def trace(self) -> Trace:
        return self.study.now.trace

    @property
    def measurement(self) -> Measurement | None:
        return self.study.now.measurement

    @property
    def view(self) -> View:
        return View(self.study, self.choices)

    def set_options(self, **changes: Any) -> None:
        """Compile again with these options and measure again, as a click on a checkbox does."""
        self._call(partial(self._change, changes))

    def pin(self, line: int, device: str | None, file: str = "") -> None:
        """Run one line on a device, or with None wherever the placer likes. `file` is for a helper's line."""
        self.set_options(**_pinned(file, line, device, self.trace))

    def refresh(self) -> None:
        """Measure again."""
        self._call(self._measure)

    def weigh_passes(self) -> dict[str, Measurement]:
        """Measure what each pass that changed something is worth, by leaving it out."""
        self._call(self._weigh)
        return self.study.now.without

    def sweep(self, make_inputs: Callable[[int], Any], sizes: Iterable[int] | None = None) -> Sweep:
        """Plot the speed-up against input size in the Speed tab. The arguments are those of `Trace.sweep`."""
        self._call(partial(self.study.sweep, make_inputs, sizes))
        assert self.study.now.sweep is not None
        return self.study.now.sweep

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a file: the explorer as `.html`, the graph as `.svg` or `.dot`, or the timeline as `.json`."""
        kind = export.kind_of(Path(path).suffix)
        self._call(lambda: Path(path).write_text(self._exported(kind), encoding="utf-8"))

    def detach(self) -> int:
        """Leave the page, so that only the user's variables keep this alive. Gives the bytes of its snapshots."""
        for job in list(self._jobs):
            job.cancel()
        if self.comm is not None:
            self.layout.close()
        super().close()
        return self.study.snapshot_bytes

    def close(self) -> None:
        """Leave the page, and let go of the snapshots."""
        if hasattr(self, "_jobs"):  # `__del__` calls this even if `__init__` has failed
            self.detach()
            self.study.release()

    def _change(self, changes: dict[str, Any]) -> None:
        budget.begin("Compiling")
        if gone := changes.keys() & (self.trace.options.keys() - settings.describe_options().keys()):
            raise ValueError(
                f"The pass {gone.pop()!r} has been unregistered. Run the cell again to do without it."
            )
        trace = self.trace.with_options(**changes)
        if trace.options != self.trace.options and self.choices.get("groups"):
            self._set(choices=self.choices | {"groups": []})
        self.study.switch_to(trace)
        if not tabs.shows_times(self.tab, self.view):  # then it need not wait for them
            self._draw_panel()
        self.study.measure()

    def _measure(self) -> None:
        self.study.measure()

    def _weigh(self) -> None:
        names = self.study.passes_to_weigh()
        self._measure()  # the machine may have changed its pace since
        for at, name in enumerate(names):
            self._step = f"Without {name} ({at + 1} of {len(names)})", at / len(names), (at + 1) / len(names)
            self.study.weigh(name)

    def _exported(self, kind: str) -> str:
        with _drawing:
            return export.text(kind, self.view, self.tab)

    def _draw_panel(self) -> None:
        with _drawing:
            self.panel = tabs.draw(self.tab, self.view)

    def _draw(self) -> None:
        with _drawing, self.hold_sync():
            self._set(**frame.header(self.view))
            self._draw_panel()

    def _report(self, can_cancel: bool, text: str, seconds: float) -> None:
        name, start, end = self._step or ("", 0, 1)
        text = f"{name}: {text[0].lower()}{text[1:]}" if name else text
        span = [start, end] if name or seconds else None
        self._set(busy={"text": text, "span": span, "seconds": seconds, "cancel": can_cancel})

    def _perform(self, action: Callable[[], Any], job: budget.Job) -> None:
        """The action, and then whatever else the open tab needs measured."""
        try:
            with job.running():
                try:
                    job.check()
                    action()
                finally:
                    self._step = None
                    self._draw()
                if job in self._jobs:
                    self._jobs[job] = True
                for _ in tabs.complete(self.tab, self.view):
                    self._draw_panel()
        finally:
            self._set(busy={})

    def _call(self, action: Callable[[], Any]) -> None:
        worker.settle()
        self.error = ""
        self._perform(action, budget.Job(partial(self._report, False)))

    @contextmanager
    def _showing_errors(self) -> Iterator[None]:
        """A notebook shows no exception from a callback, so the explorer has to."""
        try:
            yield
        except (KeyboardInterrupt, budget.Cancelled):
            pass
        except Exception as error:
            self._set(error="".join([*traceback.format_exception_only(error), "\0", traceback.format_exc()]))

    def _set(self, **traits: Any) -> None:
        """From either thread. A new tab or new choices start no measuring here."""
        with _drawing:
            self._is_setting = True
            try:
                for name, value in traits.items():
                    setattr(self, name, value)
            finally:
                self._is_setting = False

    def _on_navigation(self, change: Any) -> None:
        if not self._is_setting:
            with self._showing_errors():
                self._call(lambda: None)

    def _on_message(self, widget: Any, message: dict[str, Any], buffers: Any) -> None:
        if "devices" in message:
            self.controls = frame.controls(self.trace, with_gpus=True)
            return
        self.error = ""
        is_answered_later = False
        with self._showing_errors():
            action = self._action_for(message)
            if action is not None:
                job = budget.Job(partial(self._report, True))
                self._jobs[job] = message.get("action") in ("weigh", "longer") or "view" in message
                worker.submit(job, partial(self._in_background, action, job, "view" not in message))
                is_answered_later = "view" not in message
        if not is_answered_later:
            self.send({"done": True})

    def _action_for(self, message: dict[str, Any]) -> Callable[[], Any] | None:
        if "view" in message:
            with _drawing, self.hold_sync():
                self._set(**{name: message["view"][name] for name in ("tab", "choices")})
                self._draw_panel()
            return (lambda: None) if tabs.shows_times(self.tab, self.view) else None
        if "export" in message:
            return partial(self._download, export.kind_of(message["export"]))
        is_cancel = message.get("action") == "cancel"
        for job, is_long in list(self._jobs.items()):
            if is_long or is_cancel:
                job.cancel()
        if is_cancel:
            self._pending.clear()
            return None
        if "action" in message:
            return {"weigh": self._weigh, "longer": self.study.lengthen, "measure": self._measure}[
                message["action"]
            ]
        self._pending.append(
            partial(_pinned, *message["pin"]) if "pin" in message else lambda _: message["options"]
        )
        return self._apply_pending

    def _apply_pending(self) -> None:
        """Clicks that came while the last one was worked off are compiled together."""
        changes: dict[str, Any] = {}
        while self._pending:
            so_far = Trace(None, self.trace.regions, [], self.trace.options | changes)
            changes |= self._pending.pop(0)(so_far)
        if changes:
            self._change(changes)

    def _in_background(self, action: Callable[[], Any], job: budget.Job, is_awaited: bool) -> None:
        if job.is_cancelled and action == self._apply_pending:
            self._pending.clear()
        with self._showing_errors():
            self._perform(action, job)
        del self._jobs[job]
        if is_awaited:
            self.send({"done": True})

    def _download(self, kind: str) -> None:
        budget.begin("Exporting")
        self.send({"name": export.file_name(kind), "text": self._exported(kind)})

    def _ipython_display_(self) -> None:
        """Two outputs, since a saved widget shows nothing. The style sheet hides the first from a live page."""
        if terminal.is_in_use():
            return terminal.show(self.study)
        if not self.panel:
            with self._showing_errors():
                self._draw_panel()  # the graph need not wait for the measurement
        saved = display(static.bundle(self.view, self.tab), raw=True, display_id=True)
        live = {_VIEW_TYPE: {"version_major": 2, "version_minor": 1, "model_id": self.model_id}}
        display(live | {"text/plain": "Run this cell to explore the graph, passes and code."}, raw=True)
        if self.measurement is None:
            with self._showing_errors():
                self.refresh()
                if self._make_inputs is not None:
                    self.sweep(self._make_inputs)
            if saved is not None:
                saved.update(static.bundle(self.view, self.tab), raw=True)


def _pinned(file: str, line: int, device: str | None, trace: Trace) -> dict[str, Any]:
    """The option with one pin changed. A line of the traced code itself needs no file name."""
    own = {region.location.file for region in trace.regions}
    places = {(file, line), ("", line)} if file in own else {(file, line)}
    pins = {at: pinned for at, pinned in dict(trace.options["pins"]).items() if at not in places}
    return {"pins": pins | ({("" if own == {file} else file, line): device} if device else {})}
