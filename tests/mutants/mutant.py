"""One planted fault."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mutant:
    name: str
    path: str
    text: str  # of the whole file, with the fault
    line: int
    check: str = "model"  # or "stress" or "build"
    is_explained: bool = False  # a comment at the site says why no check can catch it
    scenario: str = ""  # the only one to run, of the stress harness or of the file's own model


class SourceError(Exception):
    """The source and the list of faults do not fit together."""


def line_of(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1
