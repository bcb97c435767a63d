"""Runs Dr.Jit, Mitsuba and Sionna on libpool. `python -m libpool` says whether it does here.

Importing this package adds an import hook, and no more. libpool.pth imports it into every Python of
an environment, so it stays small and needs no module that Python has not loaded already.
"""

import sys

# Where the `mitsuba` command starts. It runs a native program, which Python's libraries never reach.
_COMMAND = ("mitsuba.cli", "mitsuba.python.cli")


class _Hook:
    """A finder that finds nothing. It waits for the first import from inside Dr.Jit's package: that
    comes before any native code, says which folder is in use, and no mere look-up causes it."""

    settled = False
    library: "str | None" = None

    def find_spec(self, name: str, path: "list[str] | None" = None, target: object = None) -> None:
        if path and not self.settled and name.startswith("drjit."):
            self.settle(next(iter(path)))
        elif self.library and name in _COMMAND:
            from .loading import preload_in_children

            preload_in_children(self.library)

    def settle(self, folder: str) -> None:
        from .loading import load_for

        self.library = load_for(folder)
        self.settled = True


_hook = _Hook()
sys.meta_path.insert(0, _hook)  # type: ignore[arg-type]

# If Dr.Jit came first, it is too late to do more than say so.
for _folder in list(getattr(sys.modules.get("drjit"), "__path__", ()))[:1]:
    _hook.settle(_folder)
