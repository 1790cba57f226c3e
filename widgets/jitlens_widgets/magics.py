"""`%%trace` and `%trace`."""

from __future__ import annotations
import __future__

import ast
import inspect
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from IPython.core import magic
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display

from jitlens import settings
from jitlens.decorator import Function
from jitlens.records import recorder, replay
from jitlens.records.trace import Trace
from jitlens.runtime.cell import cell_program
from jitlens.tracing.source import is_library
from jitlens_widgets import flags, lifetime, terminal, tracebacks
from jitlens_widgets.study import Study

if TYPE_CHECKING:
    from jitlens_widgets.explorer import Explorer

MAX_EXPLORERS = 32


@magic.magics_class
class TraceMagics(magic.Magics):
    shell: InteractiveShell

    def __init__(self, shell: InteractiveShell) -> None:
        super().__init__(shell)
        self.explorers: OrderedDict[Hashable, Explorer] = OrderedDict()  # the live ones, oldest first

    @magic.no_var_expand
    @magic.output_can_be_silenced
    @magic.needs_local_scope
    @magic.line_cell_magic
    def trace(self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> Any:
        """Run NumPy code once, compiled, and show what the compiler did and what that gained.

        ::

            %%trace [-q] [-o NAME] [--device D] [--on OPTION ...] [--off OPTION ...] [--tab TAB]
            %trace [the same flags] step(u, 0.1)

        -q               only run the code: show, measure and copy nothing
        -o NAME          store the Trace in the variable NAME
        --device D       the device to prefer: cpu, virtual:0, gpu:0 or auto
        --on, --off      switch options, such as `--off fusion --on fast_math`
        --tab TAB        the tab to open: graph, source, passes, placement, ir or speed
        --threads N      how many threads a kernel may use
        --pin LINE=D     run one line on a device; `helper:LINE=D` is for a line of a function
        --sweep NAME     plot the speed-up against size, on inputs from the function NAME
        """
        chosen = flags.parse(line, code_follows=cell is None)
        code = chosen.code if cell is None else cell
        key = self._identity(code, is_whole_cell=cell is not None)
        self._retire(key)
        namespace = self.shell.user_ns
        if local_ns is not None and local_ns is not namespace:
            namespace = namespace | local_ns
        make_inputs = _function(chosen.sweep, namespace, "--sweep") if chosen.sweep else None
        if chosen.pins:
            chosen.options["pins"] = {
                (name and inspect.getfile(_function(name, namespace, "--pin")), line): device
                for (name, line), device in chosen.pins.items()
            }
        result, trace = self._run(code, namespace, chosen, is_line=cell is None)
        if chosen.name is not None:
            self.shell.user_ns[chosen.name] = trace
        if trace is not None and not chosen.quiet:
            lifetime.end_with_cell(partial(self._close, key))
            self._after_cell(partial(self._show, trace, chosen.tab, make_inputs, key))
        return result

    def _run(
        self, code: str, namespace: dict[str, Any], chosen: flags.Flags, *, is_line: bool
    ) -> tuple[Any, Trace | None]:
        text = self.shell.transform_cell(code)
        file = self._file_name(text, code)
        tree = self.shell.compile.ast_parse(text, file)  # IPython words some syntax errors in its own way
        if self.shell.ast_transformers:  # such as SymPy's, which makes each integer exact
            before, tree = ast.dump(tree), self.shell.transform_ast(tree)
            if ast.dump(tree) != before:
                text = ast.unparse(tree)
                file = self._file_name(text, text)
        if "await" in text and self.shell.should_run_async(code, transformed_cell=text):
            raise UsageError(
                "A cell that uses `await` cannot be traced. Move the `await` to a cell of its own."
            )
        futures = self.shell.compile.flags & __future__.annotations.compiler_flag
        with settings.options(**chosen.options):
            if chosen.quiet and chosen.name is None:
                return cell_program(text, file, namespace, futures).run(), None
            if is_line and (call := _call_of_function(tree, file, namespace)) is not None:
                trace = recorder.record_call(*call, snapshots=not chosen.quiet)
            else:
                trace = recorder.record_cell(
                    text, file, namespace, {}, snapshots=not chosen.quiet, flags=futures
                )
        return trace.result, trace

    @property
    def _execution(self) -> Any:
        """IPython's record of the cell that is running, if one is."""
        return self.shell.displayhook.exec_result

    def _file_name(self, text: str, code: str) -> str:
        """One name for all runs of the same text, since its compiled code is reused and carries the name."""
        file = self.shell.compile.cache(text, 0, raw_code=code)
        count = getattr(self._execution, "execution_count", None) or self.shell.execution_count
        self.shell.compile._filename_map[file] = count  # so that tracebacks say `Cell In[count]`
        return str(file)

    def _identity(self, code: str, *, is_whole_cell: bool) -> Hashable:
        """What stays the same when the user runs this cell again, perhaps after editing it."""
        cell_id = self._execution and self._execution.info.cell_id
        return cell_id if cell_id and is_whole_cell else (cell_id, code)

    def _retire(self, key: Hashable) -> None:
        lifetime.collect(self._close(key))

    def _close(self, key: Hashable) -> int:
        if (explorer := self.explorers.pop(key, None)) is None:
            return 0
        size = explorer.study.snapshot_bytes
        explorer.close()
        return size

    def _after_cell(self, show: Callable[[], None]) -> None:
        """The cell's own value and plots come first, and do not wait for the measurement."""

        def once() -> None:
            self.shell.events.unregister("post_execute", once)
            show()

        if self._execution is None:
            show()
        else:
            self.shell.events.register("post_execute", once)

    def _show(self, trace: Trace, tab: str, make_inputs: Callable[[int], Any] | None, key: Hashable) -> None:
        if terminal.is_in_use():
            study = Study(trace)
            if make_inputs is not None:
                study.sweep(make_inputs, None)
            return terminal.show(study)
        from jitlens_widgets.explorer import Explorer

        self._retire(key)
        self.explorers[key] = explorer = Explorer(trace, tab, make_inputs)
        while len(self.explorers) > MAX_EXPLORERS or (
            sum(live.study.snapshot_bytes for live in self.explorers.values()) > 2 * replay.SNAPSHOT_BYTES
        ):
            self._retire(next(iter(self.explorers)))
        display(explorer)


def _function(name: str, namespace: dict[str, Any], flag: str) -> Any:
    if not callable(found := namespace.get(name)):
        raise UsageError(f"{flag} needs the name of a function, and there is none called {name!r}.")
    return inspect.unwrap(found) if flag == "--pin" else found


def _call_of_function(
    tree: ast.AST, file: str, namespace: dict[str, Any]
) -> tuple[Any, tuple[Any, ...], dict[str, Any]] | None:
    """The function and arguments, if the line calls one of the user's. Making the arguments is not traced."""
    match tree:
        case ast.Module([ast.Expr(ast.Call(func=ast.Name(name) | ast.Attribute(ast.Name(name))) as call)]):
            found = namespace.get(name)
        case _:
            return None
    if isinstance(call.func, ast.Attribute):
        found = inspect.getattr_static(found, call.func.attr, None)  # a property must not run twice
    found = found.__func__ if isinstance(found, MethodType) else found
    if not (isinstance(found, Function) or isinstance(found, FunctionType) and not is_library(found, None)):
        return None
    collect = ast.parse("lambda function, /, *args, **kwargs: (function, args, kwargs)", mode="eval").body
    collecting = ast.copy_location(ast.Call(collect, [call.func, *call.args], call.keywords), call)
    return eval(compile(ast.Expression(collecting), file, "eval", dont_inherit=True), namespace)


def register_magics(shell: InteractiveShell) -> None:
    shell.register_magics(TraceMagics(shell))
    tracebacks.hide_frames(shell, TraceMagics._run.__code__)
