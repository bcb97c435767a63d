"""Stand-ins for Dr.Jit's wheel, which have its layout. The tests' first argument is BUILD."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
import venv
from pathlib import Path

BUILD = Path(sys.argv.pop(1)).resolve()

REPORT = """
import json, os, sys
with open("/proc/self/maps") as lines:
    maps = {line.split(maxsplit=5)[5].strip() for line in lines if "libnano" in line}
print(json.dumps({"loaded": sorted(maps), "arguments": sys.argv[1:],
                  "environment": dict(os.environ), "input": sys.stdin.read()}))
"""

# As the loader does for the real one, it takes a library of that soname if one is loaded.
DRJIT = """
import ctypes, os
from . import detail
try:
    ctypes.CDLL("libnanothread.so", os.RTLD_NOLOAD)
except OSError:
    ctypes.CDLL(os.path.join(__path__[0], "libnanothread.so"))
"""


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def add_drjit(folder, version):
    write(folder / "drjit/__init__.py", DRJIT)
    write(folder / "drjit/detail.py", "")
    shutil.copy(drop_in("1.4"), stock(folder))
    if version:
        (folder / f"drjit-{version}.dist-info").mkdir()
    return folder


def stock(folder):
    """Any library with nanothread's soname will do."""
    return folder / "drjit/libnanothread.so"


def drop_in(generation):
    return BUILD / "nanothread" / generation / "libnanothread.so"


class StandIns(unittest.TestCase):
    def setUp(self):
        self.root = Path(tempfile.mkdtemp()).resolve()
        self.addCleanup(shutil.rmtree, self.root)
        self.launcher = BUILD / "bin/with-libpool"
        self.script = write(self.root / "program/report.py", REPORT)
        self.environment = {"PATH": os.environ["PATH"], "TMPDIR": str(self.root)}

    def python(self, version, name=None):
        """A new virtual environment's Python, with that Dr.Jit, or with none."""
        folder = self.root / (name or f"venv-{version}")
        venv.create(folder, symlinks=True)
        if version:
            add_drjit(next(folder.glob("lib/*/site-packages")), version)
        return folder / "bin/python"

    def launch(self, *command, **variables):
        return subprocess.run(
            [self.launcher, *command],
            env=self.environment | variables,
            cwd=self.root,
            input="typed",
            capture_output=True,
            text=True,
            timeout=120,
            check=False,
        )

    def assert_loads(self, library, *command, **variables):
        result = self.launch(*command, **variables)
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        report = json.loads(result.stdout)
        self.assertEqual(report["loaded"], [str(library)])
        return report

    def assert_refuses(self, text, *command, status=125):
        result = self.launch(*command)
        self.assertEqual((result.returncode, result.stdout), (status, ""))
        self.assertIn(text, result.stderr)
