"""Usage: wheel_backend.py BUILD FOLDER

Packs the drop-ins that make has built in BUILD as a wheel in FOLDER. This is also pip's build
backend (PEP 517), which runs make itself. It needs no package, so it works on a node with no network.
"""

from __future__ import annotations

import base64
import hashlib
import io
import os
import platform
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ("LICENSE", "Makefile", "pyproject.toml", "include", "mk", "packaging", "src")
VERSION = ".".join(
    re.findall(r"#define LP_VERSION_\w+ (\d+)", (ROOT / "include/pool/pool.h").read_text("utf-8"))
)
NAME = f"libpool-{VERSION}"

# It requires no Dr.Jit, so that installing it never changes the one that is there.
METADATA = f"""\
Metadata-Version: 2.2
Name: libpool
Version: {VERSION}
Summary: Runs Dr.Jit, Mitsuba and Sionna on libpool in place of nanothread
License: MIT
Requires-Python: >=3.8
""".encode()


def record_line(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(data)}\n"


def pack(build: Path, folder: Path) -> str:
    package, info = build / "nanothread", f"{NAME}.dist-info"
    tag = f"py3-none-linux_{platform.machine()}"
    files = {
        f"libpool/{path.relative_to(package)}": path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.suffix in (".py", ".so")
    }
    files["libpool.pth"] = b"import libpool\n"
    files[f"{info}/LICENSE"] = (ROOT / "LICENSE").read_bytes()
    files[f"{info}/METADATA"] = METADATA
    files[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: libpool\nRoot-Is-Purelib: false\nTag: {tag}\n".encode()
    )
    record = "".join(record_line(name, data) for name, data in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    path = folder / f"{NAME}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if name.endswith(".so") else 0o100644) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return path.name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    if sys.platform != "linux":
        sys.exit("libpool runs only on Linux.")
    jobs = min(len(os.sched_getaffinity(0)), 8)  # this may be a login node
    variables = {"CFLAGS": "-O2", "CXXFLAGS": "-O2", **os.environ}
    with tempfile.TemporaryDirectory() as build:
        command = [
            "make",
            "-s",
            f"-j{jobs}",
            f"BUILD={build}",
            "HWLOC=0",
            "SANITIZE=",
            "nanothread",
        ]
        try:
            subprocess.run(command, cwd=ROOT, env=variables, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            sys.exit(
                f"{error}\nBuilding libpool needs GNU make, and compilers for C11 and C++17 (CC and "
                "CXX name them). Without those, install a wheel from `make wheel` on another machine."
            )
        return pack(Path(build), Path(wheel_directory))


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    path = Path(sdist_directory, f"{NAME}.tar.gz")
    with tarfile.open(path, "w:gz") as archive:
        for source in SOURCES:
            archive.add(ROOT / source, f"{NAME}/{source}")
        entry = tarfile.TarInfo(f"{NAME}/PKG-INFO")
        entry.size = len(METADATA)
        archive.addfile(entry, io.BytesIO(METADATA))
    return path.name


if __name__ == "__main__":
    pack(*map(Path, sys.argv[1:]))
