"""Checks the direction of the includes under src/, and the cycles among its modules.

A module is a source file with its header. It needs another if it includes that one's header, or if
its object uses a symbol that the other's defines.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

LARGEST_CYCLE = 6
CORE = ("base/", "queue/", "trace/")
ABOVE_THE_POOL = (*CORE, "pool/layer.h")

# What a folder may include beside its own files. The first row that fits a file counts.
MAY_INCLUDE = {
    "base/": (),
    "queue/": CORE[:1],
    "trace/": CORE[:2],
    "pool/task/": ABOVE_THE_POOL,
    "pool/layer.h": CORE,
    "pool/": CORE,
    "algorithm/": ABOVE_THE_POOL,
    "io/": ABOVE_THE_POOL,
    "cuda/": ABOVE_THE_POOL,
    "nanothread/": ABOVE_THE_POOL,
}

Graph = dict[str, set[str]]


def module_of(path: str) -> str:
    return path.split(".")[0]


def read_includes(source: Path) -> Graph:
    return {
        str(path.relative_to(source)): set(
            re.findall(r'^\s*#\s*include "([^"]+)"', path.read_text(), re.MULTILINE)
        )
        for path in sorted(source.rglob("*"))
        if path.suffix in (".c", ".cpp", ".h")
    }


def wrong_includes(includes: Graph) -> Iterator[str]:
    for path, headers in includes.items():
        folder = next((folder for folder in MAY_INCLUDE if path.startswith(folder)), None)
        if folder is None:
            yield f"{path} is in no layer"
            continue
        for header in sorted(headers):
            if header not in includes or not header.startswith((folder, *MAY_INCLUDE[folder])):
                yield f"{path} must not include {header}"


def read_needs(includes: Graph, objects: Path) -> Graph:
    needs: Graph = {module_of(path): set() for path in includes}
    for path, headers in includes.items():
        needs[module_of(path)] |= {module_of(header) for header in headers if header in includes}

    homes, uses = {}, []
    for path in (path for path in includes if path.endswith(".c")):
        listing = subprocess.check_output(["nm", "-gP", objects / f"{path}.o"], text=True)
        for symbol, kind, *_ in map(str.split, listing.splitlines()):
            if kind in "Uw":
                uses.append((module_of(path), symbol))
            else:
                homes[symbol] = module_of(path)
    for module, symbol in uses:
        needs[module].add(homes.get(symbol, module))
    return needs


def reachable(start: str, needs: Graph) -> set[str]:
    seen, todo = {start}, [start]
    while todo:
        for module in needs[todo.pop()] - seen:
            seen.add(module)
            todo.append(module)
    return seen


def find_cycles(needs: Graph) -> list[tuple[str, ...]]:
    reach = {module: reachable(module, needs) for module in needs}
    return sorted({tuple(sorted(b for b in reach[a] if a in reach[b])) for a in needs})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("objects", type=Path, help="holds FILE.c.o for each FILE.c")
    given = parser.parse_args()
    includes = read_includes(given.source)
    cycles = find_cycles(read_needs(includes, given.objects))
    faults = list(wrong_includes(includes))
    for cycle in cycles:
        if len(cycle) > LARGEST_CYCLE or len({module.split("/")[0] for module in cycle}) > 1:
            faults.append(f"these need one another: {' '.join(cycle)}")
    for fault in faults:
        print(fault, file=sys.stderr)
    print(f"layers: {len(faults)} faults; the largest cycle has {max(map(len, cycles))} modules")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
