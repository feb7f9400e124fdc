"""Writing files so that a crash or a second writer loses nothing."""

import os
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from betahat._errors import BetahatError

PathLike = str | os.PathLike[str]

_held: set[tuple[int, int, Path]] = set()  # locks, with the process and thread that hold them


def real_path(path: PathLike) -> Path:
    """Where a path leads, through `~` and symbolic links."""
    try:
        return Path(os.path.realpath(Path(path).expanduser()))
    except (TypeError, ValueError, RuntimeError):
        raise BetahatError(f"Expected the path of a file, not {path!r:.80}.") from None


def _identity(file: PathLike | int) -> tuple[int, int] | None:
    with suppress(OSError):
        about = os.fstat(file) if isinstance(file, int) else real_path(file).stat()
        return (about.st_dev, about.st_ino) if stat.S_ISREG(about.st_mode) else None
    return None


def require_not_input(output: PathLike | int, inputs: Iterable[PathLike | int]) -> None:
    """Refuse to write over a file that is read, under any name. Numbers are file descriptors."""
    read = set(filter(None, map(_identity, inputs)))
    if read and _identity(output) in read:
        name = "The output" if isinstance(output, int) else output
        raise BetahatError(f"{name} is also an input, which would be lost. Write elsewhere.")


@contextmanager
def _writing(path: PathLike) -> Iterator[Path]:
    target = real_path(path)
    try:
        if target.is_dir():
            raise BetahatError(f"{os.fspath(path)!r} is a folder. Name a file to write.")
        if not target.parent.is_dir() and not _is_device(path):
            raise BetahatError(f"Could not write {path}: there is no folder {target.parent}.")
        yield target
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BetahatError(f"Could not write {path}: {error.strerror or error}.") from error


def _is_device(path: PathLike) -> bool:
    """Whether it is a pipe or the like, which must be written to and never replaced."""
    try:
        return not stat.S_ISREG(Path(path).stat().st_mode)
    except OSError:
        return False


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """A hidden file beside `path`, with its suffix, that replaces it if the block succeeds.

    An existing file keeps its permissions, and a symbolic link keeps pointing at it.
    """
    with _writing(path) as target:
        if _is_device(path):
            yield Path(path)
            return
        old = target.stat() if target.exists() else None
        if old and not os.access(target, os.W_OK):
            raise BetahatError(f"Could not write {path}: it is read-only.")
        draft = target.with_name(f".{target.stem[:40]}.{os.urandom(6).hex()}{target.suffix[:12]}")
        try:
            draft.touch(0o600 if old else 0o666, exist_ok=False)
            yield draft
            _sync(draft, os.O_WRONLY)
            if old:
                for owner in (-1, old.st_uid) if hasattr(os, "chown") else ():
                    with suppress(OSError):  # most users may set the group but not the owner
                        os.chown(draft, owner, old.st_gid)
                draft.chmod(stat.S_IMODE(old.st_mode))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        with suppress(OSError):  # not every system can sync a folder
            _sync(target.parent, os.O_RDONLY)


def _wait_for(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        while True:
            with suppress(OSError):  # it gives up every ten seconds
                msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)
                break
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _acquire(marker: Path) -> int:
    while True:
        descriptor = os.open(marker, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _wait_for(descriptor)
            with suppress(FileNotFoundError):  # the last holder removed it, so start again
                if os.path.samestat(os.fstat(descriptor), marker.stat()):
                    return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Wait until no other thread or process holds the lock on `path`, and hold it.

    Calls may nest. The system releases the lock of a process that dies.
    """
    with _writing(path) as target:
        holder = os.getpid(), threading.get_ident(), target
        marker = target.with_name(f".{target.name[:50]}.lock")
        descriptor = None if holder in _held or _is_device(path) else _acquire(marker)
    if descriptor is None:
        yield
        return
    try:
        _held.add(holder)
        yield
    finally:
        _held.discard(holder)
        with suppress(OSError):
            marker.unlink()
        os.close(descriptor)
