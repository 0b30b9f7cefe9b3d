"""The functions that the stand-ins export. A call is sent as its place in `EXPORTS`."""

from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

RELEASES = (13, 12)  # Of CUDA.
SERVE_CALLBACKS, EXITING = "serve-callbacks", "exiting"  # The stub's own, as stub.c numbers them.


class Api(StrEnum):
    """By the stem of its library's name."""

    RUNTIME = "cudart"
    DRIVER = "cuda"
    BLAS = "cublas"

    @property
    def names(self) -> list[str]:
        """Every function that NVIDIA's public headers declare, emulated or not."""
        _comment, _, names = Path(__file__).with_name(f"{self}.txt").read_text().partition("\n")
        return names.split()


class Library(NamedTuple):
    api: Api
    release: int  # The number that ends its name. The driver's is 1.

    @property
    def soname(self) -> str:
        return f"lib{self.api}.so.{self.release}"


class Export(NamedTuple):
    name: str
    library: Library


DRIVER = Library(Api.DRIVER, 1)
LIBRARIES = (DRIVER, *(Library(api, n) for api in (Api.RUNTIME, Api.BLAS) for n in RELEASES))
EXPORTS = (
    Export(SERVE_CALLBACKS, DRIVER),
    Export(EXITING, DRIVER),
    *(Export(name, library) for library in LIBRARIES for name in library.api.names),
)
