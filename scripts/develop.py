"""Installs the checkout, editable, into the environment that runs this script.

`pip install -e .` would do the same, but it also compiles the native library, which the Makefile does its own way.
"""

import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

root = Path(__file__).resolve().parent.parent
settings = tomllib.loads((root / "pyproject.toml").read_text())
requirements = settings["project"]["dependencies"] + settings["dependency-groups"]["dev"]
subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *requirements], check=True)

Path(sysconfig.get_path("purelib"), "firesteel.pth").write_text(f"{root / 'python'}\n")
for name, entry_point in settings["project"]["scripts"].items():
    module, function = entry_point.split(":")
    command = Path(sysconfig.get_path("scripts"), name)
    command.write_text(f"#!{sys.executable}\nimport sys\nfrom {module} import {function}\nsys.exit({function}())\n")
    command.chmod(0o755)
