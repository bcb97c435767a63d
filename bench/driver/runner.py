"""Runs the benchmark programs, one process for each measurement."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from model import DROP_IN, NANOTHREAD, PEERS, ROWS, Entry, Results, Row

EXIT_WRONG = 3  # as in harness/main.c
PROGRAMS = {DROP_IN: [NANOTHREAD], "taskflow": ["taskflow", "taskflow-pool"]}
COUNTERS = ("p50", "p99", "p99.9", "max", "awake")

# A form leaves the race when even its best run takes this many times the median of another form of
# the same library and allocator.
HOPELESS = 1.5

# A peer's form keeps its figure but takes no more turns, once it has this many runs and the best of
# them takes this many times the median of the best peer with the same allocator.
OUTPACED_RUNS = 3
OUTPACED = 2.0

# A process is disturbed if the hypervisor kept the CPUs from it for this many clock ticks.
STOLEN_TICKS = 2


@dataclass
class Runner:
    build: Path
    libraries: list[str]
    mallocs: list[str]
    rounds: int
    seconds: float
    tries: int
    peer_mallocs: bool = True  # whether the peers too run with every allocator

    @property
    def drop_in(self) -> Path:
        return (self.build / "nanothread/1.4/libnanothread.so").resolve()

    def programs(self, library: str, malloc: str) -> list[Path]:
        names = PROGRAMS.get(library, [library])
        return [self.build / "bench" / malloc / name for name in names]

    def has(self, library: str) -> bool:
        needed = [path for malloc in self.mallocs for path in self.programs(library, malloc)]
        return all(map(Path.exists, needed)) and (library != DROP_IN or self.drop_in.exists())

    def idioms(self, library: str, malloc: str, workload: str) -> dict[str, Path]:
        """Maps each idiom to the first program that has it."""
        found: dict[str, Path] = {}
        for program in self.programs(library, malloc):
            for name, idiom in list_forms(program):
                if name == workload:
                    found.setdefault(idiom, program)
        return found

    def mallocs_for(self, row: Row, library: str) -> list[str]:
        every = row.allocates and (self.peer_mallocs or library not in PEERS)
        return self.mallocs if every else self.mallocs[:1]

    def entries(self, row: Row, threads: int) -> list[Entry]:
        return [
            Entry(row.workload(library), threads, library, malloc, idiom)
            for library in self.libraries
            for malloc in self.mallocs_for(row, library)
            for idiom in self.idioms(library, malloc, row.workload(library))
        ]

    def run(self, entry: Entry) -> None:
        """Adds one run to the entry, or its failure. Only stolen time decides which try counts."""
        tries: list[dict[str, float]] = []
        while len(tries) < self.tries and (not tries or tries[-1]["stolen"] >= STOLEN_TICKS):
            before = stolen_ticks()
            figures = self.run_once(entry)
            if figures is None:
                return
            tries.append({**figures, "stolen": stolen_ticks() - before})
        entry.runs.append(min(tries, key=lambda run: run["stolen"]))

    def run_once(self, entry: Entry) -> dict[str, float] | None:
        program = self.idioms(entry.library, entry.malloc, entry.workload)[entry.idiom]
        command = [str(program), entry.workload, entry.idiom]
        command += [str(entry.threads), str(self.seconds), "--benchmark_format=json"]
        preload = {"LD_PRELOAD": str(self.drop_in)} if entry.library == DROP_IN else {}
        limit = 60 + 10 * self.seconds
        try:
            done = subprocess.run(
                command,
                env={**os.environ, **preload},
                capture_output=True,
                text=True,
                timeout=limit,
                check=False,
            )
        except subprocess.TimeoutExpired:
            entry.failure = f"did not finish in {limit:.0f} s"
            return None
        if done.returncode == 0:
            return parse_run(done.stdout)
        entry.wrong = done.returncode == EXIT_WRONG
        cause = "signal" if done.returncode < 0 else "exit status"
        entry.failure = f"ended with {cause} {abs(done.returncode)} {done.stderr}".strip()
        return None

    def race(self, row: Row, entries: list[Entry]) -> None:
        """Gives the entries their rounds in turn, so that a slow spell of the machine hits all."""
        for round_index in range(self.rounds):
            if round_index >= 2:  # one run may have been unlucky
                drop_hopeless(entries)
            racing = [e for e in entries if e.complete and not outpaced(row, e, entries)]
            for entry in reversed(racing) if round_index % 2 else racing:
                self.run(entry)

    def measure(self, rows: list[Row], threads: int) -> Results:
        results = Results(threads, [row for row in rows if threads >= row.min_threads], [])
        # Rows that are compared with the same runs of the peers take their turns together.
        races: dict[str, list[Entry]] = {}
        for row in results.rows:
            entries = races.setdefault(row.peers_run or row.name, [])
            entries += [entry for entry in self.entries(row, threads) if entry not in entries]
        for name, entries in races.items():
            if sys.stderr.isatty():
                print(f"{name}, {threads} threads\033[K", end="\r", file=sys.stderr, flush=True)
            self.race(next(row for row in ROWS if row.name == name), entries)
            results.entries += entries
        if sys.stderr.isatty():
            print("\033[K", end="", file=sys.stderr, flush=True)
        return results


def stolen_ticks() -> int:
    with Path("/proc/stat").open() as stat:
        return int(stat.readline().split()[8])


@cache
def list_forms(program: Path) -> list[list[str]]:
    listing = subprocess.check_output([program, "--list"], text=True)
    return [line.split() for line in listing.splitlines()]


def parse_run(output: str) -> dict[str, float]:
    report = json.loads(output)["benchmarks"][0]
    figures = {name: float(report[name]) for name in COUNTERS if name in report}
    figures["time"] = figures.get("p50", report["real_time"] / report.get("items", 1))
    figures["iterations"] = report["iterations"]
    return figures


def outpaced(row: Row, entry: Entry, entries: list[Entry]) -> bool:
    """Tails, the drop-in and some targets are compared with other peers than the best."""
    if entry.library not in PEERS or entry.library in (NANOTHREAD, row.target_peer):
        return False
    if row.tails or len(entry.runs) < OUTPACED_RUNS:
        return False
    rivals = (e for e in entries if e.complete and e.library in PEERS and e.malloc == entry.malloc)
    best = min(run["time"] for run in entry.runs)
    return any(best > OUTPACED * rival.time and not rival.stayed_awake for rival in rivals)


def drop_hopeless(entries: list[Entry]) -> None:
    """nanothread keeps all its forms, because the drop-in is compared with each."""
    live = [e for e in entries if e.complete and e.library in PEERS and e.library != NANOTHREAD]
    for entry in live:
        rivals = (e for e in live if (e.library, e.malloc) == (entry.library, entry.malloc))
        lead = min(rival.time for rival in rivals)
        entry.dropped = min(run["time"] for run in entry.runs) > HOPELESS * lead
