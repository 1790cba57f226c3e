"""The tables and findings that a report gives, as Markdown."""

import statistics
from collections.abc import Iterable, Iterator, Sequence

from .forms import REWRITTEN
from .run import Report
from .worker import PEERS, Figures

# The figures of each framework for one workload at one size.
Cell = dict[str, Figures]

TITLES = {"numpy": "NumPy", "numba": "Numba", "jax": "JAX", "torch": "torch.compile", "numexpr": "numexpr"}
# Title, the frameworks whose best counts, and whether forms rewritten without need count.
RIVALS = [
    *((title, (framework,), True) for framework, title in TITLES.items()),
    ("The best peer for each workload", PEERS, True),
    ("Numba, adapted only where it must be", ("numba",), False),
    ("The best peer, with that Numba", PEERS, False),
]
# Huge pages and the compiler's own data blur resident memory by about this much.
MEMORY_NOISE = 4 * 2**20


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = "|---|" + "--:|" * (len(header) - 1)
    first, *rest = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([first, rule, *rest])


def number(value: float | None, unit: str = "") -> str:
    if value is None:
        return "–"
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}{unit}"


def best_time(cell: Cell, frameworks: Sequence[str], rewritten: bool = True) -> float | None:
    times = [
        figures["time"]
        for framework in frameworks
        for form, figures in cell.get(framework, {}).get("forms", {}).items()
        if "time" in figures and (rewritten or not form.startswith(REWRITTEN))
    ]
    return min(times, default=None)


def ratio(cell: Cell, frameworks: Sequence[str], rewritten: bool = True) -> float | None:
    """How many times as fast jitlens is as the best of some frameworks."""
    ours, theirs = best_time(cell, ["jitlens"]), best_time(cell, frameworks, rewritten)
    return theirs / ours if ours and theirs else None


def cells(report: Report) -> Iterator[tuple[str, str, Cell]]:
    return ((name, size, row[size]) for name, row in report["workloads"].items() for size in report["sizes"])


def frameworks_in(report: Report) -> set[str]:
    return {framework for _, _, cell in cells(report) for framework in cell}


def means(report: Report) -> str:
    rows = report["workloads"].values()
    columns = {
        f"{'New' if new else 'Tuned'}, {size}": [row[size] for row in rows if row["new"] == new]
        for new in sorted({row["new"] for row in rows})
        for size in report["sizes"]
    }

    def mean(column: list[Cell], frameworks: Sequence[str], rewritten: bool) -> str:
        ratios = [value for cell in column if (value := ratio(cell, frameworks, rewritten))]
        return f"{number(statistics.geometric_mean(ratios), '×')} ({len(ratios)})" if ratios else "–"

    measured = frameworks_in(report)
    lines = [
        [title, *(mean(column, frameworks, rewritten) for column in columns.values())]
        for title, frameworks, rewritten in RIVALS
        if measured & set(frameworks if rewritten else ["numba"])
    ]
    return table(["Speed-up over", *columns], lines)


def workloads(report: Report, size: str) -> str:
    measured = frameworks_in(report)
    rivals = [framework for framework in TITLES if framework in measured]

    def line(name: str, cell: Cell) -> list[str]:
        ours = best_time(cell, ["jitlens"])
        ratios = [ratio(cell, [framework]) for framework in rivals]
        return [f"`{name}`", number(ours and ours * 1e3), *(number(value, "×") for value in ratios)]

    header = ["Workload", "jitlens (ms)", *(TITLES[framework] for framework in rivals)]
    return table(header, [line(name, row[size]) for name, row in report["workloads"].items()])


def compile_times(report: Report) -> str:
    """A first call less a warm one, at the first size."""
    lines = []
    for framework, title in ({"jitlens": "jitlens"} | TITLES).items():
        if framework in ("numpy", "numexpr") or (report["cached"] and framework in ("numba", "torch")):
            continue
        measured = {
            name: row[report["sizes"][0]].get(framework, {}) for name, row in report["workloads"].items()
        }
        if times := {name: f["first_call"] - f["time"] for name, f in measured.items() if "time" in f}:
            longest = max(times, key=times.__getitem__)
            lines.append(
                [title, number(statistics.median(times.values())), number(times[longest]), f"`{longest}`"]
            )
    return table(["Compile time", "Median (s)", "Longest (s)", "Longest for"], lines)


def losses(report: Report) -> str:
    slower: list[str] = []
    close: list[str] = []
    larger: list[str] = []
    for name, size, cell in cells(report):
        if (value := ratio(cell, ["numpy"])) is None:
            continue
        ours, plain = cell["jitlens"], cell["numpy"]
        if value < 1:
            beyond_noise = ours["quartiles"][0] > plain["quartiles"][1]
            (slower if beyond_noise else close).append(f"`{name}`, {size} ({value:.2f}×)")
        if ours["peak_bytes"] > plain["peak_bytes"] + MEMORY_NOISE:
            peaks = f"{ours['peak_bytes'] / 2**20:.0f} against {plain['peak_bytes'] / 2**20:.0f} MiB"
            larger.append(f"`{name}`, {size} ({peaks})")
    findings = {
        "Slower than NumPy": slower,
        "Slower than NumPy, but with overlapping quartiles": close,
        f"Peak memory more than {MEMORY_NOISE // 2**20} MiB above NumPy's": larger,
    }
    return "\n".join(f"- {label}: {'; '.join(found) or 'none'}." for label, found in findings.items())


def failures(report: Report) -> list[str]:
    return [
        f"FAILED: {name}, {size}, {framework}: {figures['error']}"
        for name, size, cell in cells(report)
        for framework, figures in cell.items()
        if "error" in figures
    ]


def everything(report: Report) -> str:
    tables = [
        f"How many times as fast jitlens is, {size}:\n\n{workloads(report, size)}" for size in report["sizes"]
    ]
    overall = f"Geometric means, with the number of workloads:\n\n{means(report)}"
    return "\n\n".join([*tables, overall, compile_times(report), losses(report), *failures(report)])
