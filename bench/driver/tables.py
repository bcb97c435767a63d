"""Prints results as Markdown tables for the manual, and the targets as plain text."""

from collections.abc import Iterator

from model import (
    DROP_IN,
    LIBPOOL,
    LIBRARIES,
    MALLOCS,
    NANOTHREAD,
    ONETBB,
    Entry,
    Results,
    format_time,
    ratio,
)

Lines = Iterator[list[str]]


def print_table(title: str, header: list[str], lines: Lines) -> None:
    body = list(lines)
    if not body:
        return
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    rule = ["-" * widths[0]] + ["-" * (width - 1) + ":" for width in widths[1:]]
    print(f"\n{title}\n")
    for first, *rest in (header, rule, *body):
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        print("| " + " | ".join(cells) + " |")


def time_cell(entry: Entry | None) -> str:
    return format_time(entry.time) + ("*" if entry.stayed_awake else "") if entry else "-"


def ratio_cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def main_lines(results: Results, libraries: list[str]) -> Lines:
    for row in results.rows:
        peer = results.best_peer(row)
        value = ratio(results.best(row, LIBPOOL), peer)
        yield [
            row.title,
            *(time_cell(results.best(row, library)) for library in libraries),
            f"{LIBRARIES[peer.library]} ({peer.idiom})" if peer else "-",
            ratio_cell(value),
        ]


def tail_lines(results: Results, libraries: list[str]) -> Lines:
    for row in (row for row in results.rows if row.tails):
        entries = [results.best(row, library) for library in libraries]
        for figure in ("p99", "p99.9", "max"):
            cells = [
                format_time(entry.figure(figure)) if entry and figure in entry.runs[0] else "-"
                for entry in entries
            ]
            if set(cells) != {"-"}:
                yield [f"{row.name}, {figure}", *cells]


def malloc_lines(results: Results) -> Lines:
    for row in results.rows:
        pairs = [(results.best(row, LIBPOOL, m), results.best_peer(row, m)) for m in MALLOCS]
        if all(ours for ours, _ in pairs):
            cells = [row.name]
            for ours, peer in pairs:
                cells += [time_cell(ours), time_cell(peer), ratio_cell(ratio(ours, peer))]
            yield cells


def drop_in_lines(results: Results) -> Lines:
    def form(entry: Entry) -> str:
        return f"{entry.workload} ({entry.idiom}, {entry.malloc})"

    stock = {form(e): e for e in results.entries if e.library == NANOTHREAD and e.complete}
    for ours in results.entries:
        if ours.library == DROP_IN and ours.complete:
            theirs = stock.get(form(ours))
            yield [form(ours), time_cell(ours), time_cell(theirs), ratio_cell(ratio(ours, theirs))]


def print_results(results: Results, libraries: list[str]) -> None:
    names = [LIBRARIES[library] for library in libraries]
    print_table(
        f"Medians with {results.threads} threads. Ratio: libpool's time over the best peer's.",
        ["Workload", *names, "Best peer", "Ratio"],
        main_lines(results, libraries),
    )
    if any(entry.complete and entry.stayed_awake for entry in results.entries):
        print("\n* Spun through the whole idle time, so it was not cold, and is not the best peer.")
    print_table("Latency tails", ["Latency", *names], tail_lines(results, libraries))
    by_malloc = [name for m in MALLOCS for name in (f"libpool, {m}", f"Best peer, {m}", "Ratio")]
    print_table("The same allocator for all", ["Workload", *by_malloc], malloc_lines(results))
    print_table(
        "The drop-in and nanothread, under the same program",
        ["Workload", "drop-in", "nanothread", "Ratio"],
        drop_in_lines(results),
    )


def targets(results: Results) -> Iterator[tuple[str, float, Entry, float]]:
    """Yields the name, value, peer and target of each measured ratio that has a target."""
    for row in results.rows:
        ours = results.best(row, LIBPOOL)
        peer = results.best(row, row.target_peer) if row.target_peer else results.best_peer(row)
        if ours and peer and (target := row.target_with(results.threads)):
            yield row.name, ours.time / peer.time, peer, target
        if ours and row.max_target and (onetbb := results.best(row, ONETBB)):
            worst = ours.figure("max") / onetbb.figure("max")
            yield f"{row.name}, max", worst, onetbb, row.max_target


def print_targets(results: Results) -> None:
    lines = [
        f"  {'met' if value <= target else 'MISSED':6}  {name:10} {value:7.3f}"
        f"  target {target:<4}  against {LIBRARIES[peer.library]}"
        for name, value, peer, target in targets(results)
    ]
    if lines:
        print(f"\nFor developers: the targets with {results.threads} threads\n", *lines, sep="\n")


def print_scaling(base: Results, others: list[Results]) -> None:
    lines = (
        [row.title]
        + [ratio_cell(ratio(r.best(row, LIBPOOL), base.best(row, LIBPOOL))) for r in others]
        for row in base.rows
    )
    print_table(
        f"libpool's time over its time with {base.threads} threads",
        ["Workload", *(f"{results.threads} threads" for results in others)],
        lines,
    )


def print_forms(results: Results) -> None:
    def line(entry: Entry) -> list[str]:
        times = sorted(run["time"] for run in entry.runs)
        figures = map(format_time, (entry.time, times[0], times[-1]))
        return [str(entry), *figures, str(len(times))]

    header = ["Form", "Median", "Fastest", "Slowest", "Runs"]
    print_table("Every form", header, (line(entry) for entry in results.entries if entry.runs))
