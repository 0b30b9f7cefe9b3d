"""The GPU's random number generators. Their numbers are not those that a GPU would draw."""

import re
import secrets
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch._C import DisableTorchFunction

from gputool_core.triton_runs.torch_cuda.devices import CUDA, as_device
from gputool_core.triton_runs.torch_cuda.placement import Place, mark

# The names of the functions that may draw numbers.
DRAWS = re.compile(
    r"rand|normal(?!ize)|uniform|bernoulli|binomial|multinomial|poisson$|cauchy|exponential"
    r"|geometric|_gamma|dirichlet|dropout|rrelu|gumbel|attention|fractional|lstm|gru|rnn"
)
_DEFAULT_SEED = 67_280_421_310_721  # c10::detail::default_rng_seed_val
_STATE = struct.Struct("<Qq")

_HostGenerator = torch._C.Generator
_borrowing = threading.RLock()


class CudaGenerator(_HostGenerator):  # type: ignore[misc, valid-type]
    """Its state is Philox's seed and offset, as on a GPU, since libraries pass those to kernels."""

    device = CUDA

    def __new__(cls) -> Self:
        return super().__new__(cls).manual_seed(_DEFAULT_SEED)  # type: ignore[no-any-return]

    def manual_seed(self, seed: int) -> Self:
        self._seed, self._offset = int(seed) % 2**64, 0
        return self

    def seed(self) -> int:
        return self.manual_seed(secrets.randbits(53)).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Self:
        if offset % 4:
            raise RuntimeError("offset must be a multiple of 4")
        self._offset = offset
        return self

    def get_state(self) -> Any:
        state = torch.frombuffer(
            bytearray(_STATE.pack(self._seed, self._offset)), dtype=torch.uint8
        )
        mark([state], Place.HOST)
        return state

    def set_state(self, state: Any) -> Self:
        with DisableTorchFunction():
            if state.dtype != torch.uint8 or state.numel() != _STATE.size:
                raise RuntimeError("RNG state is wrong size")
            seed, offset = _STATE.unpack(bytes(state.tolist()))
        return self.manual_seed(seed).set_offset(offset)

    def clone_state(self) -> "CudaGenerator":
        return CudaGenerator().manual_seed(self._seed).set_offset(self._offset)

    @contextmanager
    def lent_to(self, host: Any) -> Iterator[None]:
        """Make a CPU generator draw for this one, and then give it its own state back."""
        with _borrowing, DisableTorchFunction():
            own = _HostGenerator.get_state(host)
            # The CPU's generator reads only the low 32 bits of a seed.
            _HostGenerator.manual_seed(host, hash((self._seed, self._offset)) % 2**32)
            before = bytes(_HostGenerator.get_state(host).numpy())
            try:
                with torch._C._EnableTorchFunction():
                    yield
            finally:
                self._offset += 4 * (bytes(_HostGenerator.get_state(host).numpy()) != before)
                _HostGenerator.set_state(host, own)


class _AnyGenerator(type(_HostGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _HostGenerator)


class Generator(_HostGenerator, metaclass=_AnyGenerator):  # type: ignore[misc, valid-type]
    """Stands where `torch.Generator` does."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return CudaGenerator() if as_device(device).type == "cuda" else _HostGenerator(device)

    def __init__(self, device: Any = "cpu") -> None:
        pass


default_generator = CudaGenerator()
