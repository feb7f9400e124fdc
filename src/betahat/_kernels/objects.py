"""Object files: where they are kept, and how a missing one is made.

A file holds one module's kernels. Its name has the processor's class and a checksum of the
platform and the sources, so a file that is found fits, and checkouts can share one cache.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from betahat._errors import BetahatError
from betahat._kernels.processor import processor

Parameter: TypeAlias = tuple[str, str, int]  # name, dtype, and dimensions (0 for a number)
Signatures: TypeAlias = dict[str, list[Parameter]]

FOLDER = Path(__file__).parent
_IMPORT = re.compile(r"^from betahat\._kernels\.([\w.]+) import", re.MULTILINE)


def sources(module: str) -> dict[str, str]:
    """The text of every module of this folder that a module's machine code depends on."""
    found, waiting = {}, ["compiler", module]
    while waiting:
        if (name := waiting.pop()) not in found:
            found[name] = (FOLDER / f"{name.replace('.', '/')}.py").read_text(encoding="utf-8")
            waiting += _IMPORT.findall(found[name])
    return found


def file_name(module: str) -> str:
    import llvmlite.binding as llvm

    architecture = llvm.get_process_triple().partition("-")[0]
    identity = "\0".join([sys.platform, architecture, *sources(module).values()])
    return f"{module}-{processor()}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.bin"


def obtain(module: str) -> tuple[Signatures, bytes]:
    """A module's signatures and machine code: from the wheel, from the cache, or compiled now."""
    name, cache = file_name(module), _cache_folder()
    for folder in filter(None, [FOLDER / "built", cache]):
        with suppress(OSError, zlib.error):  # zlib's checksum finds an empty or damaged file.
            return _unpack((folder / name).read_bytes())
    with suppress(AttributeError, ValueError):  # The stream may be absent or closed.
        if sys.stderr.isatty():
            print(f"betahat: compiling the {module} kernels for this machine", file=sys.stderr)
    contents = compile_module(module)
    if cache:
        with suppress(OSError):
            cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            partial = cache / f"{name}.{os.getpid()}"
            partial.write_bytes(contents)
            partial.replace(cache / name)  # Other processes see all of the file or none of it.
    return _unpack(contents)


def _unpack(contents: bytes) -> tuple[Signatures, bytes]:
    header, _, code = zlib.decompress(contents).partition(b"\n")
    return json.loads(header), code


def _cache_folder() -> Path | None:
    """None for a user who has no home folder."""
    with suppress(RuntimeError):
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "betahat"
    return None


def compile_module(module: str) -> bytes:
    """The contents of a module's object file.

    The compiler has a process of its own, so that the user's settings of Numba do not reach it,
    and its own do not reach the user's code.
    """
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")}
    environment["BETAHAT_PROCESSOR"] = processor()
    command = [sys.executable, "-P", str(FOLDER / "__main__.py"), module, *map(str, sys.path)]
    try:
        done = subprocess.run(command, env=environment, input=b"", capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", b"").decode(errors="replace") or f"{error}\n"
        raise BetahatError(
            f"The {module} kernels could not be compiled:\n{cause}"
            "Reinstall betahat and Numba on this machine."
        ) from None
    return bytes.fromhex(done.stdout.split()[-1].decode())
