"""Times libpool and its peers in turn, prints the tables, and writes JSON and a chart.

Each library runs every idiom that it has for a workload, and its fastest counts. The exit status is
1 if any result is wrong or if libpool or the drop-in fails. A missed target does not change it.
"""

import argparse
import json
import platform
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from subprocess import CalledProcessError

import chart
import tables
from model import CPUS, LIBPOOL, LIBRARIES, MALLOCS, PEERS, ROWS, Results, ratio
from runner import STOLEN_TICKS, Runner


def words(text: str) -> list[str]:
    return list(dict.fromkeys(re.split(r"[,\s]+", text.strip())))


def names_from(known: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for word in words(text):
            if word not in known:
                raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(known)}")
        return words(text)

    return parse


def count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 4096:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count from 1 to 4096")
    return int(text)


def counts(text: str) -> list[int]:
    return [count(word) for word in words(text)]


def seconds(text: str) -> float:
    if not 0 < float(text) <= 600:
        raise argparse.ArgumentTypeError(f"{text!r} is not above 0 and at most 600")
    return float(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/driver", description=__doc__)
    add = parser.add_argument

    def add_names(flag: str, names: Iterable[str], note: str = "") -> None:
        known = list(names)
        text = f"default: {','.join(known)}{note}"
        add(flag, type=names_from(known), default=known, metavar="LIST", help=text)

    add("build", type=Path, help="the build folder")
    add("--threads", type=counts, default=[CPUS], metavar="LIST", help="default: one for each CPU")
    add_names("--workloads", (row.name for row in ROWS))
    add_names("--libraries", LIBRARIES)
    add_names("--mallocs", MALLOCS, "; workloads that hardly allocate use only the first")
    add("--rounds", type=count, default=5, help="processes for each form (default: 5)")
    add("--seconds", type=seconds, default=0.05, help="time in each process (default: 0.05)")
    add("--tries", type=count, default=3, help="if a hypervisor disturbs a process (default: 3)")
    add("--forms", action="store_true", help="also print every form's time and spread")
    add("--output", type=Path, help="folder for results.json and chart.svg (default: build/bench)")
    add("--smoke", action="store_true", help="run everything once, and only check the results")
    return parser.parse_args()


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{CPUS} CPUs, {model[1] if model else platform.machine()}"


def summarize(results: Results, libraries: list[str]) -> dict[str, object]:
    rows = []
    for row in results.rows:
        best = {library: results.best(row, library) for library in libraries}
        peer = results.best_peer(row)
        rows.append(
            {
                "workload": row.name,
                "median_ns": {library: entry.time for library, entry in best.items() if entry},
                "best_peer": peer.library if peer else None,
                "ratio": ratio(best.get(LIBPOOL), peer),
                "target": row.target_with(results.threads),
                "target_peer": row.target_peer,
            }
        )
    forms = [asdict(entry) for entry in results.entries]
    return {"threads": results.threads, "rows": rows, "forms": forms}


def write_files(folder: Path, runner: Runner, measured: list[Results]) -> None:
    document = {
        "machine": describe_machine(),
        "rounds": runner.rounds,
        "seconds": runner.seconds,
        "results": [summarize(results, runner.libraries) for results in measured],
    }
    (folder / "results.json").write_text(json.dumps(document, indent=1) + "\n")
    print(f"\nWrote {folder / 'results.json'}")
    if svg := chart.draw(measured[0], describe_machine()):
        (folder / "chart.svg").write_text(svg, encoding="utf-8")
        print(f"Wrote {folder / 'chart.svg'}")


def report_disturbance(measured: list[Results]) -> None:
    runs = [run for results in measured for entry in results.entries for run in entry.runs]
    if disturbed := sum(run["stolen"] >= STOLEN_TICKS for run in runs):
        print(f"\nThe hypervisor disturbed every try of {disturbed} of the {len(runs)} runs.")


def report_failures(measured: list[Results]) -> bool:
    """Names every failure, and tells whether one is fatal."""
    failed = [entry for results in measured for entry in results.entries if entry.failure]
    for entry in failed:
        print(f"Failed: {entry} {entry.failure}")
    return any(entry.wrong or entry.library not in PEERS for entry in failed)


def main() -> int:
    args = parse_arguments()
    runner = Runner(args.build, [], args.mallocs, args.rounds, args.seconds, args.tries)
    runner.libraries = [library for library in args.libraries if runner.has(library)]
    missing = [LIBRARIES[library] for library in args.libraries if not runner.has(library)]
    if missing:
        print(f"Missing: {', '.join(missing)}. `make bench-setup` fetches the peers.")
    if not runner.libraries:
        return 1
    rows = [row for row in ROWS if row.name in args.workloads]

    if args.smoke:
        runner.rounds, runner.seconds, runner.tries = 1, 1e-5, 1
        runner.peer_mallocs = False
        measured = [runner.measure(rows, threads) for threads in args.threads]
        passed = sum(entry.complete for results in measured for entry in results.entries)
        print(f"{passed} forms gave the right result.")
        return int(report_failures(measured))

    folder = args.output or args.build / "bench"
    folder.mkdir(parents=True, exist_ok=True)
    measured = []
    for threads in args.threads:
        measured.append(runner.measure(rows, threads))
        tables.print_results(measured[-1], runner.libraries)
        if args.forms:
            tables.print_forms(measured[-1])
    if len(measured) > 1 and LIBPOOL in runner.libraries:
        tables.print_scaling(measured[0], measured[1:])
    for results in measured:
        tables.print_targets(results)
    report_disturbance(measured)
    write_files(folder, runner, measured)
    return int(report_failures(measured))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, CalledProcessError) as error:
        sys.exit(f"bench: {error}")
