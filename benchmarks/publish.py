"""Write the figures of a run with peers into docs/performance.md: `python -m benchmarks.publish FILE.json`."""

import argparse
import json
import re
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter

from .peers import summary
from .peers.run import Report

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
PLOT = "performance.png"
# Colours that colour-blind readers can tell apart, and a shape for each.
MARKS = {
    "jitlens": ("#0072b2", "o"),
    "numba": ("#e69f00", "s"),
    "jax": ("#009e73", "^"),
    "torch": ("#cc79a7", "D"),
    "numexpr": ("#777777", "x"),
}


def plot(report: Report) -> Figure:
    rows, sizes = report["workloads"], report["sizes"]
    names = sorted(rows, key=lambda name: summary.ratio(rows[name][sizes[-1]], ["numpy"]) or 0)
    figure = Figure(figsize=(10, 1.5 + 0.16 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(sizes), sharex=True, sharey=True, squeeze=False)[0]
    for axes, size in zip(panels, sizes):
        for framework, (colour, shape) in MARKS.items():
            times = [
                [summary.best_time(rows[name][size], [f]) for f in ("numpy", framework)] for name in names
            ]
            if points := [(plain / own, y) for y, (plain, own) in enumerate(times) if plain and own]:
                label, layer = summary.TITLES.get(framework, framework), 3 if framework == "jitlens" else 2
                axes.scatter(*zip(*points), 20, colour, marker=shape, label=label, zorder=layer)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", title=size.capitalize(), xlabel="Speed-up over NumPy", ylim=(-1, len(names)))
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g×"))
        axes.grid(color="#e8e8e8")
        axes.set_axisbelow(True)
    panels[0].set_yticks(range(len(names)), [name + " (new)" * rows[name]["new"] for name in names], size=8)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(MARKS))
    return figure


def sections(report: Report) -> dict[str, str]:
    tables = [f"### {size.capitalize()}\n\n{summary.workloads(report, size)}" for size in report["sizes"]]
    return {
        "machine": "Measured with " + ", ".join(f"{k}: {v}" for k, v in report["machine"].items()) + ".",
        "means": summary.means(report),
        "losses": "\n- ".join([summary.losses(report), *summary.failures(report)]),
        "compile times": summary.compile_times(report),
        "workloads": "\n\n".join(tables),
    }


def publish(report: Report, page: Path) -> None:
    """Replace what stands between `<!-- NAME -->` and `<!-- end -->` for each section."""
    written = sections(report)
    marked = re.compile(r"<!-- ([\w ]+) -->\n.*?<!-- end -->", re.DOTALL)
    page.write_text(marked.sub(lambda m: f"<!-- {m[1]} -->\n{written[m[1]]}\n<!-- end -->", page.read_text()))
    plot(report).savefig(page.with_name(PLOT), dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("figures", type=argparse.FileType(), help="what `--peers --json` wrote")
    report = json.load(parser.parse_args().figures)
    if "sizes" not in report:
        parser.error("these figures are not from a run with --peers")
    publish(report, PAGE)


if __name__ == "__main__":
    main()
