"""Puts a drop-in in the process before Dr.Jit asks for nanothread. The loader then takes it for the
wheel's own library, because the two have one soname."""

from __future__ import annotations

import os
import re

from .choice import GENERATIONS, SWITCH, NoDropIn, drop_in, identify, is_off, warn


def loaded() -> list[str]:
    """Each nanothread in this process."""
    with open("/proc/self/maps", "rb") as maps:
        paths = re.findall(
            rb" (/.*/libnanothread\.so)(?: \(deleted\))?$", maps.read(), re.MULTILINE
        )
    return sorted(set(map(os.fsdecode, paths)))


def generation_of(library: str) -> str | None:
    """None unless it is a drop-in."""
    folder = os.path.basename(os.path.dirname(library))
    return folder if folder in GENERATIONS else None


def plain_path(library: str) -> str:
    """The loader expands $, splits LD_PRELOAD at spaces and colons, and knows no quoting. A path
    with one of those goes by a descriptor, which stays open."""
    if re.search(r"[\s:$]", library):
        return f"/proc/{os.getpid()}/fd/{os.open(library, os.O_RDONLY)}"
    return library


def check_preloaded(library: str, folder: str) -> None:
    """A child of with-libpool inherits its drop-in, but may have another Dr.Jit."""
    try:
        version, generation = identify(folder)
    except NoDropIn:
        return  # built from source, so the user has chosen
    if generation_of(library) != generation:
        raise ImportError(
            f"libpool: Dr.Jit {version} needs the drop-in {generation}, and would compute wrong "
            f"results on {library}, which is loaded. Take it out of LD_PRELOAD."
        )


def load_for(folder: str) -> str | None:
    """Returns the drop-in if it has loaded one for the Dr.Jit in that folder."""
    if is_off():
        return None
    try:
        for library in loaded():
            if not generation_of(library):
                raise NoDropIn(f"{library} was loaded first. Put `import libpool` before that.")
            check_preloaded(library, folder)
            return None
        library = drop_in(identify(folder)[1])
        import ctypes

        ctypes.CDLL(plain_path(library))
    except (NoDropIn, OSError, ModuleNotFoundError) as reason:
        warn(f"{str(reason).rstrip('.')}. Using stock nanothread; {SWITCH}=0 does so quietly.")
        return None
    return library


def preload_in_children(library: str) -> None:
    entries = (os.environ.get("LD_PRELOAD"), plain_path(library))
    os.environ["LD_PRELOAD"] = ":".join(filter(None, entries))
