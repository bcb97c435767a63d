"""A copy of the project in which faults are planted, and the checks that run there.

Each check returns what it found wrong, or None.
"""

import os
import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mutant import Mutant

COPIED = ["Makefile", "mk", "include", "src", "tests"]
MAKE = ["make", "-s", "CUDA_SEARCH="]  # no check here needs the GPU parts
STRESS_BUILD = ["BUILD=stress", "TESTING=1", "CFLAGS=-O0"]
STRESS_SECONDS = {"control": 3, "mutant": 60}


class CheckError(Exception):
    """A check could not run, so that it says nothing about the mutant."""


def files_under(root: Path) -> set[Path]:
    paths = (path for name in COPIED for path in [root / name, *(root / name).rglob("*")])
    return {path.relative_to(root) for path in paths if path.is_file()}


class Scratch:
    def __init__(self, project: Path, root: Path):
        """Only files that differ are written, so that a second run builds little."""
        self.root = root
        wanted = files_under(project)
        for name in files_under(root) - wanted:
            (root / name).unlink()
        for name in wanted:
            copy, content = root / name, (project / name).read_bytes()
            if not copy.exists() or copy.read_bytes() != content:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)

    @contextmanager
    def planted(self, mutant: Mutant) -> Iterator[None]:
        source = self.root / mutant.path
        original = source.read_text()
        source.write_text(mutant.text)
        try:
            yield
        finally:
            source.write_text(original)

    def run(self, *command: str) -> subprocess.CompletedProcess[str]:
        """The caller's make variables, such as BUILD, must not reach the copy."""
        inherited = {"MAKEFLAGS", "MFLAGS", "BUILD", "SANITIZE", "TESTING"}
        env = {name: value for name, value in os.environ.items() if name not in inherited}
        return subprocess.run(
            command, cwd=self.root, env=env, capture_output=True, text=True, check=False
        )

    def make(self, *arguments: str) -> None:
        done = self.run(*MAKE, *arguments)
        if done.returncode:
            raise CheckError(f"`make {' '.join(arguments)}` failed:\n{done.stderr}")

    def models_including(self, path: str) -> list[str]:
        """The file's own model comes first."""
        own = Path(path).stem
        names = [
            model.stem
            for model in sorted(self.root.glob("tests/model/*.cpp"))
            if path in self.dependencies(model.stem)
        ]
        return sorted(names, key=lambda name: name != own)

    def dependencies(self, model: str) -> list[str]:
        return (self.root / f"build/obj/tests/model/{model}.cpp.d").read_text().split()

    def build_models(self) -> None:
        self.make(*(f"build/model/{model.stem}" for model in self.root.glob("tests/model/*.cpp")))

    def check_models(self, path: str, scenario: str = "") -> str | None:
        for model in self.models_including(path)[: 1 if scenario else None]:
            self.make(f"build/model/{model}")
            done = self.run(f"build/model/{model}", "--short", *scenario.split())
            if found := re.search(r"^\S+ +(\S+) .* FAILED: (.*)", done.stdout, re.MULTILINE):
                return f"{model} model, {found[1]}: {found[2]}"
            if done.returncode == -signal.SIGSEGV:
                return f"{model} model: segmentation fault"
            if done.returncode:
                raise CheckError(f"the {model} model ended with {done.returncode}:\n{done.stderr}")
        return None

    def check_stress(self, scenario: str, seconds: int) -> str | None:
        self.make(*STRESS_BUILD, "stress/harness")
        limits = f"--scenario {scenario} --seconds {seconds} --seed 1 --patience 2"
        done = self.run("stress/harness", *limits.split())
        if found := re.search(r"^FAILED \((.*?)\)", done.stderr, re.MULTILINE):
            return f"stress harness, {scenario}: {found[1]}"
        if done.returncode:
            raise CheckError(f"the stress harness ended with {done.returncode}:\n{done.stderr}")
        return None

    def check_build(self, path: str) -> str | None:
        self.make(*STRESS_BUILD, f"stress/obj/{path}.o")
        done = self.run(*MAKE, *STRESS_BUILD, "stress/libpool.a")
        is_refused = "must not import from libatomic" in done.stderr
        if done.returncode and not is_refused:
            raise CheckError(f"the library does not build:\n{done.stderr}")
        if done.returncode and not (self.root / "stress/libpool.a").exists():
            return f"the build, which refuses {done.stdout.split()[-1]}"
        return None

    def check(self, mutant: Mutant, is_control: bool = False) -> str | None:
        if mutant.check == "stress":
            seconds = STRESS_SECONDS["control" if is_control else "mutant"]
            return self.check_stress(mutant.scenario, seconds)
        if mutant.check == "build":
            return self.check_build(mutant.path)
        return self.check_models(mutant.path, "" if is_control else mutant.scenario)
