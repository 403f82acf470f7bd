"""Where a submission runs: folders and variables of its own, so that a careless cell harms nobody else's work."""

import os
import shutil
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# What Python and its libraries need in order to start. None of these is a secret.
_PASSED_ON = ("PATH", "PATHEXT", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "SYSTEMROOT", "COMSPEC", "PYTHONHOME")
_NO_INSTALLER = 'print("Packages cannot be changed while a submission is marked.")\n'


@contextmanager
def room(seed: int) -> Iterator[tuple[Path, dict[str, str]]]:
    """A working folder, and all the environment variables for a kernel in it."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        home, temporary, modules, work = folders = [Path(name, part) for part in ("home", "tmp", "modules", "work")]
        for folder in folders:
            folder.mkdir()
        shutil.copy(Path(__file__).with_name("marking_kernel.py"), modules)
        for installer in ("pip", "uv"):  # these come first on the path, and hide the real ones
            (modules / f"{installer}.py").write_text(_NO_INSTALLER, encoding="utf-8")
        variables = {key: os.environ[key] for key in _PASSED_ON if key in os.environ}
        variables |= dict.fromkeys(("HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"), str(home))
        variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary))
        variables |= {
            "PYTHONPATH": os.pathsep.join(filter(None, (str(modules), os.environ.get("PYTHONPATH")))),
            "PYTHONUSERBASE": site.getuserbase(),  # the course may be installed in the lecturer's home
            "UV_PYTHON": str(home / "none"),
            "CONDA_DRY_RUN": "1",
            "USERNAME": "student",
            "OMP_NUM_THREADS": "1",
            "CLTOOLKIT_SHORTENED": "1",
            "CLTOOLKIT_MARKING_SEED": str(seed),
        }
        yield work, variables
