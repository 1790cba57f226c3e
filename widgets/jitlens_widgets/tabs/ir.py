"""The IR tab: the text of a region at each stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pygments.lexer import Lexer, RegexLexer, words
from pygments.lexers.asm import GasLexer, LlvmLexer
from pygments.lexers.c_like import CudaLexer
from pygments.token import Comment, Keyword, Name, Number, Text

from jitlens.ir.printer import Line
from jitlens.records import dot
from jitlens.records.work import line_of
from jitlens_widgets import markup
from jitlens_widgets.view import View

_STAGES = {
    "traced": "Traced",
    "optimized": "Optimized",
    "placed": "Placed",
    "loops": "Loops",
    "llvm": "LLVM",
    "asm": "Assembly",
    "cuda": "CUDA",
}
_ABOUT = {
    "traced": "The ops as you wrote them",
    "optimized": "After all passes",
    "placed": "Cut into partitions, with the sends and receives between devices",
    "loops": "Each kernel as loops; addresses are in bytes",
    "llvm": "After LLVM's own passes",
    "asm": "The machine code for this processor",
    "cuda": "The kernels as a GPU would get them",
}
_LEXERS: dict[str, type[Lexer]] = {"llvm": LlvmLexer, "asm": GasLexer, "cuda": CudaLexer}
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


def graph_rows(
    lines: Sequence[Line], gutter: str | None = None, classes: str = "", lexer: Lexer | None = None
) -> list[str]:
    """Printed lines, each linked to the line of source of its op, whose number is in the gutter by default."""
    lines = lines[: markup.MAX_ROWS]
    rows, last = [], None
    for line, code in zip(lines, markup.highlighted((line.text for line in lines), lexer or IrLexer())):
        op = line.op if line.op and not line.op.target else None
        number = op.location.line if op and line_of(op) != last else ""
        links = dot.link_classes([op]) if op else ""
        rows.append(markup.row(code, number if gutter is None else gutter, f"{classes} {links}"))
        last = line_of(op) if op else last
    return rows


def draw(view: View) -> str:
    stage = view.chosen("stage", _STAGES, "optimized")
    toolbar = markup.toolbar(view, markup.segments("stage", _STAGES, stage))
    if stage in ("llvm", "asm") and not view.region.variant.options["jit_compile"]:
        return toolbar + markup.message("This region runs op by op, so there is no generated code.")
    lines = view.region.listing(stage)
    rows = graph_rows(lines, lexer=_LEXERS.get(stage, IrLexer)())
    about = f"<span>{markup.prose(_ABOUT[stage])}</span>"
    return (
        toolbar + markup.listing(rows, len(lines)) + markup.legend(about, "The gutter has your line numbers")
    )


def variations(view: View) -> Iterator[dict[str, str]]:
    return ({"stage": stage} for stage in dict.fromkeys(["optimized", *_STAGES]))
