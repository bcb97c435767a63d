"""Fresh virtual environments outside the checkout, with the Mitsuba that runs these tests."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import unittest
import venv
from pathlib import Path

from wheel_under_test import environment

CHECKOUT = Path(__file__).resolve().parents[2]
MITSUBA_WHEELS = sorted(Path(sys.prefix, "wheels").glob("*.whl"))

parser = argparse.ArgumentParser()
parser.add_argument("--launcher", type=lambda path: Path(path).resolve(), required=True)
parser.add_argument("--wheel", type=lambda path: Path(path).resolve(), help="else, the last commit")
OPTIONS, sys.argv[1:] = parser.parse_known_args()

# Prints each nanothread in the process.
LOADED = """
print(*{line.split(maxsplit=5)[5] for line in open("/proc/self/maps") if "libnanothread" in line},
      sep="", end="")
"""


def git_url(folder):
    """A new repository with the last commit's files. The checkout will not do, as it may be shallow:
    git 2.39 starts fetches without end when pip asks such a folder for a partial clone."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", "HEAD"], cwd=CHECKOUT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ("init --quiet", "add --all --force", "commit --quiet --message=libpool"):
        subprocess.run([*git, *command.split()], cwd=folder, env=environment(), check=True)
    return f"git+{folder.as_uri()}"


class Environment:
    def __init__(self, folder, **options):
        venv.create(folder, with_pip=True, symlinks=True, **options)
        self.folder, self.python = folder, folder / "bin/python"
        self.site = next(folder.glob("lib/*/site-packages"))

    def run(self, *command, status=0, **variables):
        """Unoptimised, what pip compiles takes half the time."""
        variables = environment(CFLAGS="-O0", CXXFLAGS="-O0", MAKEFLAGS="", **variables)
        options = {"capture_output": True, "text": True, "timeout": 900, "cwd": self.folder.parent}
        result = subprocess.run(command, env=variables, check=False, **options)
        assert result.returncode == status, f"{command}:\n{result.stdout}{result.stderr}"
        return result

    def pip(self, *arguments, **variables):
        self.run(self.python, "-m", "pip", "--disable-pip-version-check", *arguments, **variables)

    def loaded(self, *launcher, code="import mitsuba", **variables):
        result = self.run(*launcher, self.python, "-c", code + LOADED, **variables)
        assert "libpool" not in result.stderr, result.stderr
        return Path(result.stdout.removesuffix("\n"))


class WithMitsuba(unittest.TestCase):
    """`env` has Mitsuba and `wheel`, `library` is its drop-in, and `url` has the sources."""

    @classmethod
    def setUpClass(cls):
        cls.root = Path(tempfile.mkdtemp()).resolve()
        cls.addClassCleanup(shutil.rmtree, cls.root)
        cls.env = Environment(cls.root / "Ann's env")
        cls.env.pip("install", "--no-index", "--no-compile", *MITSUBA_WHEELS)
        cls.wheel, cls.url = OPTIONS.wheel, git_url(cls.root / "repository")
        if not cls.wheel:
            cls.env.pip("wheel", "--no-index", cls.url)
            (cls.wheel,) = cls.root.glob("*.whl")
        cls.env.pip("install", "--no-index", cls.wheel)
        cls.library = cls.env.loaded()
        assert cls.library.parent.parent == cls.env.site / "libpool", cls.library
