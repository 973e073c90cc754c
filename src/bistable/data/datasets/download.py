"""A wrapper for torchvision's downloads, with a timeout, a visible bar and no partial files."""

import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from bistable.core.errors import InputError

# Seconds for which a server may be silent.
TIMEOUT = 30


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait until no other job downloads into `folder`, and keep the others waiting meanwhile."""
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # without locks, each job downloads
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / ".lock"))
        yield


@contextmanager
def downloading(name: str, folder: Path, cure: str) -> Iterator[Path]:
    """Yield a temporary folder within `folder` to download into.

    The caller moves the finished files out of it, so that no job ever finds a partial file. If the
    download of the data set `name` fails, raise InputError with the advice `cure`.
    """
    timeout = socket.getdefaulttimeout()
    # torchvision's bar needs the terminal itself, which the job's own bar has wrapped.
    terminal = getattr(sys.stderr, "rich_proxied_file", sys.stderr)
    print(f"Downloading {name} to {folder}", file=sys.stderr)
    try:
        socket.setdefaulttimeout(TIMEOUT)
        folder.mkdir(parents=True, exist_ok=True)
        with (
            TemporaryDirectory(dir=folder) as scratch,
            redirect_stdout(terminal),
            redirect_stderr(terminal),
        ):
            yield Path(scratch)
    except (OSError, RuntimeError, EOFError, HTTPException) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"{name} is not in {folder}, and the download failed ({reason}). {cure}"
        ) from None
    finally:
        socket.setdefaulttimeout(timeout)
