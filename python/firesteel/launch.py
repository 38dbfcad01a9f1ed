"""How this installation is started again, and what it was started with."""

import sys

# -P keeps a file in the working directory from shadowing a module of the standard library.
EXECUTOR = [sys.executable, "-P", "-m", "firesteel", "executor"]
WORKER = [
    sys.executable,
    "-P",
    "-c",
    "from firesteel import _native; _native.fix_hash_of_none(); import firesteel.worker as w; w.main()",
]

# From the command line. A script's own settings override them.
settings: dict[str, str] = {}
