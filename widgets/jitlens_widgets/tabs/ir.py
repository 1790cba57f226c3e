"""The IR tab: the text of a region at each stage."""

from __future__ import annotations

from collections.abc import Sequence

from pygments.lexer import RegexLexer, words
from pygments.lexers.asm import GasLexer, LlvmLexer
from pygments.token import Comment, Keyword, Name, Number, Text

from jitlens.ir.printer import Line, Printer
from jitlens_widgets import markup
from jitlens_widgets.view import View

_STAGES = {"traced": "Traced", "optimized": "Optimized", "loops": "Loops", "llvm": "LLVM", "asm": "Assembly"}
_KEYWORDS = "region fused kernel for in if else loop scope call carry yield break continue return raise"


class IrLexer(RegexLexer):
    tokens = {
        "root": [
            (r"#.*", Comment),
            (r"%[\w.]+", Name.Variable),
            (words(_KEYWORDS.split(), suffix=r"\b"), Keyword),
            (r"([bcfiu]\d+|int|float|bool|complex|object)\b(\[[^\]\n]*\])?", Keyword.Type),
            (r"\d[\d.]*(e[-+]?\d+)?", Number),
            (r"[\w.]+|\s+|.", Text),
        ]
    }


def graph_rows(lines: Sequence[Line], gutter: str | None = None, classes: str = "") -> list[str]:
    """Printed ops, each linked to its line of source, whose number is in the gutter by default."""
    lines = lines[: markup.MAX_ROWS]
    rows, last = [], None
    for line, code in zip(lines, markup.highlighted((line.text for line in lines), IrLexer())):
        where = (line.op.location.file, line.op.location.line) if line.op and not line.op.target else None
        number = where[1] if where and where != last else ""
        rows.append(markup.row(code, number if gutter is None else gutter, where, classes))
        last = where or last
    return rows


def draw(view: View) -> str:
    stage = view.choices.get("stage", "optimized")
    toolbar = markup.toolbar(view, markup.segments("stage", _STAGES, stage))
    if stage in ("traced", "optimized"):
        printed = Printer(getattr(view.region, stage)).lines
        return toolbar + markup.listing(graph_rows(printed), len(printed))
    if not view.region.is_native:
        return toolbar + markup.message("This region runs op by op, so there is no generated code.")
    lines = view.region.ir(stage).splitlines()
    lexer = {"loops": IrLexer, "llvm": LlvmLexer, "asm": GasLexer}[stage]()
    rows = [markup.row(code) for code in markup.highlighted(lines[: markup.MAX_ROWS], lexer)]
    return toolbar + markup.listing(rows, len(lines))
