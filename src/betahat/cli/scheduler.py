"""`--scheduler`: have the workers of a Dask cluster read and sum the files."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Option

from betahat._engines import OnWorkers
from betahat._errors import BetahatError
from betahat._sources.databases.query import Query
from betahat.cli.options import Command, Reader

_PATIENCE = 10  # seconds

Address = Annotated[
    str | None, Option(metavar="ADDRESS", help="Read the files on this Dask scheduler's workers.")
]


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Make a cluster the current one, and turn its failures into refusals."""
    try:
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError
    except ImportError:
        raise BetahatError("--scheduler needs Dask: pip install 'betahat[dask]'.") from None
    try:
        client = Client(address, timeout=_PATIENCE)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise BetahatError(
            f"Could not reach a Dask scheduler at {address!r}: {str(error).rstrip('.')}. "
            "Give the address that it printed, such as tcp://host:8786."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError:
            raise BetahatError(f"The scheduler at {address} has no workers. Start one.") from None
        try:
            yield
        except (KilledWorker, FutureCancelledError, ModuleNotFoundError) as error:
            raise BetahatError(
                f"The cluster could not finish: {error}\nCheck that the scheduler and the workers "
                "are running, and have betahat and enough memory."
            ) from None


def reads_on_workers(command: Command) -> Command:
    """A decorator, for use under `reads_files`, that offers --scheduler."""

    @wraps(command)
    def wrapper(*, scheduler: str | None, read: Reader, **values: Any) -> None:
        if scheduler is None:
            return command(read=read, **values)

        def on_workers(files: list[str]) -> OnWorkers:
            if isinstance(data := read(files), Query):
                raise BetahatError("--query runs on this machine. Leave out --scheduler.")
            return OnWorkers(data)

        with connected(scheduler):
            return command(read=on_workers, **values)

    option = Parameter("scheduler", Parameter.KEYWORD_ONLY, default=None, annotation=Address)
    wrapper.__signature__ = Signature([*signature(command).parameters.values(), option])  # type: ignore[attr-defined]
    return wrapper
