"""Does what libpool.pth does, for each Python that has this folder in PYTHONPATH.

A job may start any Python, so this file must parse as Python 2 as well.
"""

import os
import sys

here = os.path.dirname(os.path.realpath(__file__))

if sys.version_info[:2] >= (3, 8) and "libpool" not in sys.modules:
    from importlib.util import module_from_spec, spec_from_file_location

    spec = spec_from_file_location("libpool", os.path.join(os.path.dirname(here), "__init__.py"))
    assert spec and spec.loader
    sys.modules["libpool"] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules["libpool"])

# Python imports one sitecustomize, so this one makes way for the one that it has hidden.
sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != here]
this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", this)
