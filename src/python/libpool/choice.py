"""Which drop-in a Dr.Jit gets. with-libpool runs this file by itself, so it imports no sibling."""

from __future__ import annotations

import os
import re
import sys

# Dr.Jit's releases, by the generation of their nanothread. A development version may lie on either
# side of a change, so it has none.
GENERATIONS = {
    "0.4": r"0\.4\.[0-6]",
    "1.0": r"1\.[01]\.\d+",
    "1.2": r"1\.[23]\.\d+",
    "1.4": r"1\.[45]\.\d+",
}
KNOWN = "releases 0.4 to 1.5"

SWITCH = "LP_DROP_IN"
OFF = ("0", "off", "false", "no", "none", "disable", "disabled")
ON = ("", "auto", "1", "on", "true", "yes", "enable", "enabled")


class NoDropIn(Exception):
    """Its text says why."""


def warn(text: str) -> None:
    """Not through `warnings`, whose filters can turn it into a failed import."""
    if sys.stderr:
        print(f"libpool: {text}", file=sys.stderr)


def is_off() -> bool:
    value = os.environ.get(SWITCH, "")
    word = value.strip().lower()
    if word not in ON + OFF:
        warn(
            f"{SWITCH}={value!r} is neither on nor off, so it is ignored. 0 turns the drop-in off."
        )
    return word in OFF


def find_drjit() -> str | None:
    """The folder that `import drjit` would load."""
    from importlib.util import find_spec

    spec = find_spec("drjit")
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def identify(folder: str) -> tuple[str, str]:
    """The version of the Dr.Jit in that folder, and its generation."""
    names = os.listdir(os.path.dirname(folder) or ".")
    found = [match[1] for name in names if (match := re.fullmatch(r"drjit-(.+)\.dist-info", name))]
    if len(found) != 1:
        raise NoDropIn(
            f"cannot tell the version of the Dr.Jit in {folder}, as no single wheel installed it."
        )
    for generation, releases in GENERATIONS.items():
        if re.fullmatch(releases + r"(\.post\d+)?", found[0]):
            return found[0], generation
    raise NoDropIn(f"there is no drop-in for Dr.Jit {found[0]} (in {folder}), only for {KNOWN}.")


def drop_in(generation: str) -> str:
    return os.path.join(os.path.dirname(os.path.realpath(__file__)), generation, "libnanothread.so")
