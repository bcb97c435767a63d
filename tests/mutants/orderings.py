"""Finds each ordering in src/queue/, and weakens it by one step.

A comment that says `Kept over acq_rel: REASON` explains why the mutant that puts acq_rel in place
of an ordering survives. It applies to the next operation that is not relaxed.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from mutant import Mutant, SourceError, line_of

NOT_CODE = re.compile(
    r"/\*.*?\*/|//[^\n]*|^#\s*define LP_\w+ memory_order_\w+$", re.DOTALL | re.MULTILINE
)
ORDERING = re.compile(r"\bLP_(ACQUIRE|RELEASE|ACQ_REL|SEQ_CST)\b")
FUNCTION = re.compile(r"^\w[^\n(]*?(\w+)\([^{;]*\{", re.MULTILINE)
EXPLANATION = re.compile(r"Kept[\s*]+over[\s*]+(\w+):")

WEAKER = {
    "ACQUIRE": ["relaxed"],
    "RELEASE": ["relaxed"],
    "ACQ_REL": ["acquire", "release"],
    "SEQ_CST": ["acq_rel"],
}


def without_comments(text: str) -> str:
    return NOT_CODE.sub(lambda found: " " * len(found[0]), text)


def enclosing_call(code: str, offset: int) -> tuple[int, str, int]:
    """Returns where the call's arguments start, its name, and which argument is at `offset`."""
    depth = argument = 0
    for at in range(offset, 0, -1):
        depth += {")": 1, "(": -1}.get(code[at], 0)
        argument += code[at] == "," and depth == 0
        if depth < 0:
            return at, re.split(r"\W", code[:at])[-1], argument
    raise SourceError("an ordering is outside any call")


def weaker(ordering: str, operation: str, argument: int) -> list[str]:
    only_loads = operation == "lp__load" or (operation == "lp__cas" and argument == 4)
    if ordering == "SEQ_CST" and only_loads:
        return ["acquire"]
    if ordering == "SEQ_CST" and operation == "lp__store":
        return ["release"]
    return WEAKER[ordering]


def mutants_of(path: str, text: str) -> Iterator[Mutant]:
    code = without_comments(text)
    if "memory_order_" in code:
        raise SourceError(f"{path}: name orderings as LP_ACQUIRE and so on")
    sites = [(site, *enclosing_call(code, site.start())) for site in ORDERING.finditer(code)]
    explained = {}
    for found in EXPLANATION.finditer(text):
        call = next((call for _, call, _, _ in sites if call > found.start()), None)
        explained[call, found[1]] = line_of(text, found.start())

    counts: Counter[str] = Counter()
    for site, call, operation, argument in sites:
        function = FUNCTION.findall(code, 0, call)[-1].removeprefix("lp__")
        counts[function] += 1
        for ordering in weaker(site[1], operation, argument):
            yield Mutant(
                name=f"{function}.{counts[function]}.{ordering}",
                path=path,
                text=f"{text[: site.start()]}LP_{ordering.upper()}{text[site.end() :]}",
                line=line_of(text, site.start()),
                is_explained=explained.pop((call, ordering), None) is not None,
            )
    for (_, ordering), line in explained.items():
        raise SourceError(f"{path}:{line}: `Kept over {ordering}` fits no ordering below it")


def find(tree: Path) -> Iterator[Mutant]:
    for source in sorted(tree.glob("src/queue/*.[ch]")):
        yield from mutants_of(str(source.relative_to(tree)), source.read_text())
