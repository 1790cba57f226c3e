"""The widget. Python draws one tab at a time as HTML; `explorer.js` shows it and reports clicks."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import anywidget
import traitlets
from IPython.display import display

from jitlens import settings
from jitlens.passes import pipeline
from jitlens.records.measurement import Measurement
from jitlens.records.trace import Trace
from jitlens_widgets import markup, static, tabs, verdict
from jitlens_widgets.view import LIMIT, LONG_LIMIT, TABS, View, measure

_HERE = Path(__file__).parent
_VIEW_TYPE = "application/vnd.jupyter.widget-view+json"


def _changed(options: Mapping[str, Any]) -> dict[str, Any]:
    defaults = settings.describe_options()
    return {name: value for name, value in options.items() if value != defaults[name][0]}


def label_of(options: Mapping[str, Any]) -> str:
    """A short name for a set of options, such as "no fusion, fast_math"."""
    special = {"jit_compile": "op by op", "threads": verdict.counted(options["threads"], "thread")}
    changed = _changed({name: value for name, value in options.items() if name != "strict"})
    parts = [special.get(name) or (name if value else f"no {name}") for name, value in changed.items()]
    return ", ".join(parts) or "jitlens"


def flags_for(options: Mapping[str, Any]) -> str:
    """The first line of a cell that runs with these options."""
    words = ["%%trace"]
    for flag, wanted in (("--on", True), ("--off", False)):
        if names := [name for name, value in _changed(options).items() if value is wanted]:
            words += flag, *names
    return " ".join(words)


class Explorer(anywidget.AnyWidget):
    """Shows a Trace. `trace` and `measurement` are those of the options that are ticked now."""

    _esm = (_HERE / "explorer.js").read_text(encoding="utf-8")
    _css = (_HERE / "explorer.css").read_text(encoding="utf-8")

    tab = traitlets.Enum(TABS, TABS[0]).tag(sync=True)
    choices: Any = traitlets.Dict().tag(sync=True)  # what is picked inside the tabs
    options: Any = traitlets.Dict().tag(sync=True)
    switches: Any = traitlets.Dict().tag(sync=True)  # the help text of each checkbox
    flags = traitlets.Unicode().tag(sync=True)
    verdict = traitlets.Unicode().tag(sync=True)
    panel = traitlets.Unicode().tag(sync=True)  # the open tab
    busy = traitlets.Unicode().tag(sync=True)
    error = traitlets.Unicode().tag(sync=True)

    def __init__(self, trace: Trace, tab: str = TABS[0]) -> None:
        described = settings.describe_options()
        shown = [*pipeline.optional_passes(), "jit_compile"]
        shown += ["disable_meta_optimizer"] * trace.options["disable_meta_optimizer"]
        super().__init__(tab=tab, switches={name: described[name][1] for name in shown})
        self.trace = trace
        self.measurement: Measurement | None = None
        self.limit = LIMIT  # seconds for which one run may go on
        self.tried: dict[str, Measurement] = {}
        self._show_options()
        self.observe(self._on_navigation, ["tab", "choices"])
        self.on_msg(self._on_message)

    @property
    def view(self) -> View:
        return View(self.trace, self.measurement, self.tried, label_of(self.trace.options), self.choices)

    def set_options(self, **changes: Any) -> None:
        """Compile again with these options and measure again, as a click on a checkbox does."""
        trace = self.trace.with_options(**changes)
        self._adopt(trace, measure(trace, self.limit))

    def refresh(self) -> None:
        """Measure again."""
        with self._working("Measuring against NumPy…"):
            self._adopt(self.trace, measure(self.trace, self.limit))

    def weigh_passes(self) -> None:
        """Measure what each pass that changed something is worth, by leaving it out."""
        used = {record.name for region in self.trace.regions for record in region.passes if record.rewrites}
        names = [name for name in pipeline.optional_passes() if name in used]
        for at, name in enumerate(names):
            self.busy = f"Measuring without {name} ({at + 1} of {len(names)})…"
            other = self.trace.with_options(**{name: False})
            self.tried[label_of(other.options)] = measure(other, self.limit)
            self._draw()

    def close(self) -> None:
        """Leave the page, and let go of the snapshots."""
        if self.comm is not None and hasattr(self, "trace"):
            self.trace = Trace(None, [], [], self.trace.options)
            self.measurement, self.tried = None, {}
            self.layout.close()
        super().close()

    def _adopt(self, trace: Trace, measurement: Measurement) -> None:
        with self.hold_sync():
            is_other_graph = trace.options != self.trace.options
            self.trace, self.measurement = trace, measurement
            self.tried[label_of(trace.options)] = measurement
            self.verdict = markup.verdict_line(verdict.judge(trace, measurement))
            self._show_options()
            if is_other_graph and self.choices.get("groups"):
                self.choices = self.choices | {"groups": []}
            self._draw()

    def _show_options(self) -> None:
        self.options, self.flags = dict(self.trace.options), flags_for(self.trace.options)

    def _draw(self) -> None:
        self.panel = tabs.draw(self.tab, self.view)

    @contextmanager
    def _working(self, text: str) -> Iterator[None]:
        """A notebook shows no exception from a callback, so the explorer has to."""
        self.busy, self.error = text, ""
        try:
            yield
        except KeyboardInterrupt:
            self.error = "Stopped."
        except Exception as error:
            self.error = "".join([*traceback.format_exception_only(error), "\n", traceback.format_exc()])
        finally:
            self.busy = ""

    def _on_navigation(self, change: Any = None) -> None:
        if self.busy:
            return  # what is under way draws when it is done
        with self._working("Drawing…"):
            self._draw()

    def _on_message(self, widget: Any, message: dict[str, Any], buffers: Any) -> None:
        with self._working("Compiling and measuring…"):
            if "options" in message:
                self.set_options(**message["options"])
            elif message["action"] == "weigh":
                self.weigh_passes()
            else:
                self.limit = LONG_LIMIT
                self.refresh()
        self.send({"done": True})

    def _ipython_display_(self) -> None:
        """Two outputs, since a saved widget shows nothing. The style sheet hides the first from a live page."""
        self._on_navigation()  # the graph need not wait for the measurement
        saved = display(static.bundle(self.view), raw=True, display_id=True)
        live = {_VIEW_TYPE: {"version_major": 2, "version_minor": 1, "model_id": self.model_id}}
        display(live | {"text/plain": "Run this cell to explore the graph, passes and code."}, raw=True)
        if self.measurement is None:
            self.refresh()
            if saved is not None:
                saved.update(static.bundle(self.view), raw=True)
