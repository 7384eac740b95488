"""Compiles the shim against this PyTorch, once for all processes of a user."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import torch

from numprobe.torch.versions import VERSION

#: "off" asks for the dispatch mode. Any other value is the path of a shim that is built already.
SETTING = "NUMPROBE_OBSERVER"
_SOURCES = [Path(__file__).with_name(name) for name in ("shim.cpp", "interface.h")]
_TORCH = Path(torch.__file__).parent
#: For so long after a failure, other processes do not try again.
_RETRY_SECONDS = 3600
_MOST_SECONDS = 600


class _Unavailable(Exception):
    pass


@functools.cache
def load_shim(setting: str) -> int | None:
    """The address of its functions. None, after a warning, if the dispatch mode has to do."""
    try:
        library = ctypes.CDLL(setting or str(_cached_library()))
    except (_Unavailable, OSError, RuntimeError, subprocess.SubprocessError) as cause:
        print(
            f"numprobe: warning: recording in a slower way, as the native observer is not "
            f"available: {cause}",
            file=sys.stderr,
        )
        return None
    library.numprobe_shim.restype = ctypes.c_void_p
    return int(library.numprobe_shim())


def compiler_flags() -> list[str]:
    folders = [_TORCH / "include", sysconfig.get_path("include"), Path(sys.prefix, "include")]
    return [
        f"-std=c++{20 if VERSION >= (2, 12) else 17}",
        "-DNDEBUG",  # The layout of RecordFunction depends on it.
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-isystem{folder}" for folder in folders if str(folder) != "/usr/include"),
    ]


def _cached_library() -> Path:
    if VERSION < (2, 6):
        raise _Unavailable("it needs PyTorch 2.6 or later.")
    texts = [*(path.read_bytes() for path in _SOURCES), str(_TORCH), sys.version]
    key = hashlib.sha256(repr([*texts, torch.__version__, torch.version.git_version]).encode())
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    library = Path(home, "numprobe", f"observer-{key.hexdigest()[:20]}.so")
    if library.exists():
        return library
    library.parent.mkdir(parents=True, exist_ok=True)
    with library.with_suffix(".lock").open("w") as lock:
        with contextlib.suppress(OSError):  # Without locks each builds its own, which is safe too.
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            _build(library)
    return library


def _build(library: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(compiler[0]) is None:
        raise _Unavailable(f"there is no compiler {compiler[0]}. Install g++, or set CXX.")
    log = library.with_suffix(f".{Path(compiler[0]).name}.log")
    failure = _Unavailable(f"it could not be built. See {log}, and delete that to try again.")
    if log.exists() and time.time() - log.stat().st_mtime < _RETRY_SECONDS:
        raise failure
    print(
        f"numprobe: compiling the native observer for PyTorch {torch.__version__}. "
        "That takes about half a minute, once.",
        file=sys.stderr,
    )
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        built = Path(folder, library.name)
        compiling = [*compiler, *compiler_flags(), "-O2", "-shared", "-fPIC", "-fvisibility=hidden"]
        compiling += [str(_SOURCES[0]), "-o", str(built), f"-L{_TORCH / 'lib'}"]
        compiling += ["-lc10", "-ltorch_cpu", "-ltorch_python"]
        # In a process of its own, as a shim that does not fit this PyTorch may crash.
        testing = [sys.executable, "-m", "numprobe.observer_test", str(built), folder]
        for command in (compiling, testing):
            done = subprocess.run(
                command, capture_output=True, env=_environment(), cwd=folder, timeout=_MOST_SECONDS
            )
            if done.returncode != 0:
                log.write_bytes(os.fsencode(shlex.join(command)) + b"\n" + done.stderr)
                raise failure
        built.replace(library)


def _environment() -> dict[str, str]:
    """Without what would make the test a rank of the job, or a part of its recording."""
    of_job = ("NUMPROBE_", "RANK", "WORLD_SIZE")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(of_job)}
    return kept | {"PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path)}  # noqa: PTH100
