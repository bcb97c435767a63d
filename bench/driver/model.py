"""The rows and columns of the comparison, and its results."""

import os
from dataclasses import dataclass, field
from statistics import median

LIBPOOL = "libpool"
DROP_IN = "drop-in"
NANOTHREAD = "nanothread"
ONETBB = "onetbb"
PEERS = {
    ONETBB: "oneTBB",
    "taskflow": "Taskflow",
    "libgomp": "libgomp",
    "libomp": "LLVM OpenMP",
    "pthreadpool": "pthreadpool",
    NANOTHREAD: "nanothread",
}
LIBRARIES = {LIBPOOL: "libpool", **PEERS, DROP_IN: "drop-in"}
MALLOCS = ("jemalloc", "glibc")
CPUS = len(os.sched_getaffinity(0))

# The many-core targets hold from this many threads with a CPU each. With fewer, the work itself
# takes most of the time of those rows, and no scheduler could meet them.
MANY_CORES = 16


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    target: float | None  # the most that libpool's time over the best peer's should be
    many_core_target: float | None = None  # replaces the target on many cores
    max_target: float | None = None  # the most that its worst sample over oneTBB's should be
    target_peer: str | None = None  # the peer that the target is against, if not the best
    tails: bool = False  # its slowest samples are reported too
    allocates: bool = False  # measured with every allocator, not only the first
    min_threads: int = 1
    peers_run: str | None = None  # the workload of all but libpool, if it is another

    def workload(self, library: str) -> str:
        return self.peers_run if self.peers_run and library != LIBPOOL else self.name

    def target_with(self, threads: int) -> float | None:
        if self.many_core_target and min(threads, CPUS) >= MANY_CORES:
            return self.many_core_target
        return self.target


ROWS = (
    Row("hot", "Hot latency, p50", 0.75, max_target=1.0, tails=True, min_threads=2),
    Row("cold", "Latency after 40 ms idle, p50", 1.0, tails=True, min_threads=2),
    Row("tiny-loop", "Loop of 64 trivial units", 0.6),
    Row("busy-loop", "Loop of 64 units of 150 ns", 1.0),
    Row("tiles", "512 lopsided tiles", 1.02),
    Row("large-loop", "Loop of 1M trivial units, per unit", 1.05),
    Row("wide-loop", "Loop of 1,024 trivial units", None, 1.0),
    Row("wide-cold", "Loop of 1,024 trivial units, after 40 ms idle", None, 0.2),
    Row("even-loop", "Loop of 100 us a thread", None, 1.05),
    Row("even-cold", "Loop of 100 us a thread, after 40 ms idle", None, 0.9),
    Row("lopsided", "Lopsided loop of 300 us a thread", None, 0.95),
    Row("fib-join", "fib with lp_join, per fork", 0.15, 0.3, allocates=True),
    Row("fib-submit", "fib with lp_submit, per fork", 0.75, allocates=True, peers_run="fib-join"),
    Row("flood", "100k independent tasks, per task", 0.5, allocates=True),
    Row(
        "handles",
        "100k tasks, each handle awaited, per task",
        0.5,
        0.6,
        allocates=True,
        peers_run="flood",
    ),
    Row("group", "Group of 10k tasks of 5 us", None, 0.4, allocates=True),
    Row(
        "spawn",
        "100k tasks that add tasks to a group, per task",
        0.7,
        target_peer=ONETBB,
        allocates=True,
    ),
    Row("spawn-1us", "10k tasks of 1 us that add tasks to a group", None, 0.85, allocates=True),
    Row("chain", "Chain of 100k tasks, per task", 0.5, allocates=True),
    Row("wavefront", "256 x 256 wavefront, per task", 0.5, allocates=True),
    Row("replay-chain", "That chain, built once and run again", 0.5, 1.0, allocates=True),
    Row("replay-wavefront", "That wavefront, built once and run again", 0.5, 1.0, allocates=True),
    Row("sort", "Sorting 10M keys", 0.8, target_peer=ONETBB),
    Row("scan", "Running sums of 10M keys", 1.0, target_peer=ONETBB),
    Row("frame", "CPU time per 16 ms frame", 0.5),
    Row("create", "Creating a pool, to its first task", 2.0, allocates=True, min_threads=2),
)


@dataclass
class Entry:
    """One form of one workload. Each run is a process, and gives "time" in ns and some counters."""

    workload: str
    threads: int
    library: str
    malloc: str
    idiom: str
    runs: list[dict[str, float]] = field(default_factory=list)
    dropped: bool = False  # clearly behind another form, so it has fewer runs
    failure: str = ""
    wrong: bool = False  # the failure is a wrong result

    def __str__(self) -> str:
        details = f"{self.idiom}, {self.malloc}, {self.threads} threads"
        return f"{LIBRARIES[self.library]} {self.workload} ({details})"

    def figure(self, name: str) -> float:
        return median(run[name] for run in self.runs)

    @property
    def time(self) -> float:
        return self.figure("time")

    @property
    def complete(self) -> bool:
        return not self.failure and not self.dropped

    @property
    def stayed_awake(self) -> bool:
        return "awake" in self.runs[0] and self.figure("awake") > 0.5


@dataclass
class Results:
    """The entries of one thread count."""

    threads: int
    rows: list[Row]
    entries: list[Entry]

    def forms(self, row: Row, library: str, malloc: str | None = None) -> list[Entry]:
        return [
            entry
            for entry in self.entries
            if (entry.workload, entry.library) == (row.workload(library), library)
            and entry.complete
            and malloc in (None, entry.malloc)
        ]

    def best(self, row: Row, library: str, malloc: str | None = None) -> Entry | None:
        """A peer gets its better allocator; libpool keeps the first that was asked for."""
        forms = self.forms(row, library, malloc)
        if library not in PEERS:
            forms = [entry for entry in forms if entry.malloc == forms[0].malloc]
        return fastest(forms)

    def best_peer(self, row: Row, malloc: str | None = None) -> Entry | None:
        """In a row that follows idle time, only a peer that went to sleep counts."""
        forms = (entry for peer in PEERS for entry in self.forms(row, peer, malloc))
        return fastest([entry for entry in forms if not entry.stayed_awake])


def fastest(entries: list[Entry]) -> Entry | None:
    return min(entries, key=lambda entry: entry.time, default=None)


def ratio(ours: Entry | None, theirs: Entry | None) -> float | None:
    return ours.time / theirs.time if ours and theirs else None


def format_time(nanoseconds: float) -> str:
    for unit, size in (("ns", 1), ("us", 1e3), ("ms", 1e6)):
        if nanoseconds < 999.5 * size:
            return f"{nanoseconds / size:#.3g}".rstrip(".") + f" {unit}"
    return f"{nanoseconds / 1e9:.2f} s"
