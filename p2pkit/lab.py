"""The interface of a Lab: `cp`, and the few things that CuPy lacks, on either kind of machine.

`real/` and `virtual/` implement it, and `connecting.py` chooses between them.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from p2pkit.errors import KitError
from p2pkit.findings import Finding, Note
from p2pkit.machine import Machine, Pair, PairKind
from p2pkit.machine.model import ComputeMode
from p2pkit.source import Source
from p2pkit.trace import Trace

T = TypeVar("T")

DEFAULT_MACHINE = "teaching-4"
SPAWN_SECONDS = 60.0
DISTURBED = "disturbed by other work"
MPS_IS_ON = "MPS is on, so a fault in one process would end every process on that GPU."

_PAIRS_TRIED = 2  # If this many fail their first use, the others are likely to fail too.
_KIND_WORDS: dict[PairKind, str] = {
    "any": "usable pair of GPUs",
    "peer": "working pair with peer access",
    "nvlink": "pair with native atomics",
    "pcie": "working pair with peer access but no native atomics",
    "none": "pair without peer access",
}


class Unavailable(KitError):
    """A GPU cannot be used for this just now. The same call may work later."""


class Job(Protocol):
    """A function running in a second process."""

    def result(self) -> Any:
        """Wait for its return value. Raises what it raised, or SpawnError."""

    def done(self) -> bool: ...

    def cancel(self) -> None: ...


@dataclass
class Tally:
    """How many atomic adds the CPU made. Final once the `with` block has ended."""

    count: int = 0


@dataclass
class Turn:
    """`disturbed` says why a timing made in this turn cannot be trusted, or is empty."""

    disturbed: str = ""


@dataclass(frozen=True)
class ScriptRun:
    """What `run_script` returns. `failure` says why the script failed, or is empty."""

    name: str
    source: Source
    output: str
    errors: str
    failure: str
    findings: tuple[Finding, ...] = ()

    def __repr__(self) -> str:
        ending = f"failed: {self.failure}" if self.failure else "finished"
        return f"{self.name} {ending} ({self.source})"


@dataclass(frozen=True)
class GpuPair:
    """Two GPUs, and the Lab that they are in. `note` says so if that Lab is borrowed."""

    lab: Lab
    src: int
    dst: int
    note: str = ""

    @property
    def cp(self) -> Any:
        return self.lab.cp

    def __repr__(self) -> str:
        link = self.lab.machine.pair(self.src, self.dst).link or "link unknown"
        return f"{self.note} GPU {self.src} and GPU {self.dst} of {self.lab} ({link})".strip()


class Services(Protocol):
    """What a Lab needs from the layers above it."""

    def twin(self, machine: Machine, seed: int, hardware: Lab | None = None) -> CheckedLab:
        """A virtual Lab of this description. `hardware` is what its `real_gpu` gives."""

    def lender(self, kind: PairKind) -> Lab:
        """A virtual Lab that has a pair of this kind."""

    def hold(self, uuids: Iterable[str]) -> AbstractContextManager[Turn]:
        """Wait until no other student has a turn on these GPUs, and keep them for the block."""


class Lab(ABC):
    """A machine to work on. Get one from `connect()`."""

    cp: Any
    """CuPy itself on real GPUs, a stand-in on a virtual machine."""
    machine: Machine
    source: Source
    """The label for any number obtained here."""
    virtual: bool
    _services: Services
    """`connecting.py` sets the default, since this module cannot import a virtual Lab."""
    _home: int | None = None
    """The GPU that was made current in place of a closed one. Twins and children start on it."""

    def __repr__(self) -> str:
        return f"{'the virtual machine ' if self.virtual else ''}{self.machine.name}"

    @property
    def gpus(self) -> tuple[int, ...]:
        """The numbers of the GPUs that this process can use."""
        return self.machine.open_gpus

    def pair(self, kind: PairKind = "any") -> GpuPair:
        """The first pair of this kind, borrowed from a virtual machine if there is none here.

        If the current device cannot be used, the pair's first GPU becomes current.
        """
        if kind not in _KIND_WORDS:
            raise ValueError(f"No such kind of pair: {kind!r}. Use one of {list(_KIND_WORDS)}.")
        if own := self._working_pair(kind):
            self._leave_closed_gpu(own.src)
            return GpuPair(self, own.src, own.dst)
        if self.gpus:
            self._leave_closed_gpu(self.gpus[0])
        lent = self._lender(kind).pair(kind)
        note = f"{self.machine.name} has no {_KIND_WORDS[kind]}, so this borrows"
        return GpuPair(lent.lab, lent.src, lent.dst, note)

    def _working_pair(self, kind: PairKind) -> Pair | None:
        with suppress(Unavailable):
            for _ in range(_PAIRS_TRIED):
                if found := first_pair(self.machine, kind, self.gpus):
                    self.verify((found.src, found.dst))
                    if not self.machine.pair(found.src, found.dst).corrupts:
                        return found
        return None

    def verify(self, *pairs: tuple[int, int]) -> None:  # noqa: B027 - only hardware needs it
        """Compare bytes over each real pair that is new. `machine` then says which are bad."""

    def why_not_shared(self) -> str:
        """Why a second process cannot work, and fault, beside this one on a GPU. Or nothing."""
        if self.machine.platform.mps and not self.virtual:
            return MPS_IS_ON
        for gpu in self.gpus:
            if self.machine.gpu(gpu).compute_mode == ComputeMode.EXCLUSIVE_PROCESS:
                return f"GPU {gpu} is in exclusive mode, so a second process would find it busy."
        return "" if self.gpus else f"No GPU of {self.machine.name} can be used."

    def for_processes(self) -> Lab:
        """This Lab, if processes can share its GPUs. If not, it says why and gives a virtual copy.

        If the current device cannot be used, the first that can becomes current.
        """
        if not (reason := self.why_not_shared()):
            self._leave_closed_gpu(self.gpus[0])
            return self
        print(f"{reason} So this uses a virtual copy, with the default settings.")
        return self._default_copy()

    def _default_copy(self) -> Lab:
        """A virtual copy in the default compute mode."""
        return self._virtual(self.machine.in_default_mode())

    def _virtual(self, machine: Machine) -> Lab:
        """A virtual Lab of this description, whose `real_gpu` is this Lab's."""
        return self._services.twin(machine, 0, self.real_gpu())

    @contextmanager
    def on(self, gpu: int) -> Iterator[None]:
        """As `with cp.cuda.Device(gpu)`, but it opens no other GPU.

        CUDA cannot go back to a device without making a context there. So if this process has
        none on its current device, `gpu` stays current afterwards.
        """
        runtime = self.cp.cuda.runtime
        if not self._has_context(runtime.getDevice()):
            runtime.setDevice(gpu)
        with self.cp.cuda.Device(gpu):
            yield

    def _has_context(self, gpu: int) -> bool:
        return True

    def _leave_closed_gpu(self, home: int) -> None:
        """Every thread starts on GPU 0, and goes back there when it leaves a `with Device`."""
        if 0 not in self.gpus:
            current = self.cp.cuda.runtime.getDevice()
            self._move_to(current if current in self.gpus else home)

    def _move_to(self, home: int | None) -> None:
        if home is not None:
            self.cp.cuda.runtime.setDevice(home)
            self._home = home

    def _from_home(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """`fn`, for a spawned process, which must leave a closed GPU 0 as this one did."""
        if self._home is None or not callable(fn):
            return fn
        moved: Any = partial(_start_on, self._home, fn)
        moved.__name__ = getattr(fn, "__name__", "the function")
        return moved

    def _label_for_timings(self) -> Source:
        """The label for a picture of the learner's own timings, which carry none themselves."""
        return self.source

    def process_memory(self, gpu: int) -> int | None:
        """The bytes that this process holds on a real GPU, with its context. None if unknown."""
        return None

    def size(self, real: T, virtual: T) -> T:
        """The first value on real GPUs, and the second on a virtual machine."""
        return virtual if self.virtual else real

    def for_timing(self) -> Lab:
        """A Lab for timing sizes that a virtual machine cannot execute. On hardware, this one.

        A virtual one runs a sample of each launch, checks nothing, and refuses to show its arrays.
        """
        return self

    def pinned(self, count: int, dtype: Any = np.int32) -> np.ndarray:
        """A zeroed NumPy array in pinned host memory. Kernels take `array.ctypes.data`."""
        memory = self.cp.cuda.alloc_pinned_memory(max(1, count * np.dtype(dtype).itemsize))
        array = np.frombuffer(memory, dtype, count)
        array[...] = 0
        return array

    def turn(self, *gpus: int) -> AbstractContextManager[Turn]:
        """Use these GPUs alone, for a timing. In a class this waits until they are free."""
        return nullcontext(Turn())

    def run_script(
        self,
        path: str | os.PathLike[str],
        *args: object,
        timeout: float = SPAWN_SECONDS,
        show: bool = True,
    ) -> ScriptRun:
        """Run a script and all its processes on this machine, as `python PATH ARGS` does.

        Its output is shown as it comes, unless `show` is False. Its failure raises nothing.
        """
        if not timeout > 0:
            raise KitError(
                "Call lab.run_script(path, *args, timeout=seconds), with seconds above 0."
            )
        script = Path(path)
        return self._run_script(script, read_script(script), list(map(str, args)), timeout, show)

    def _run_script(
        self, path: Path, source: bytes, args: list[str], timeout: float, show: bool
    ) -> ScriptRun:
        raise KitError(f"{self} cannot run scripts. Use lab.twin().run_script(...).")

    def twin(self, seed: int = 0) -> CheckedLab:
        """A fresh virtual copy of this machine."""
        twin = self._services.twin(self.machine, seed)
        twin._move_to(self._home)
        return twin

    def _lender(self, kind: PairKind) -> Lab:
        """A virtual Lab that has a pair of this kind, for `pair` to borrow."""
        return self._services.lender(kind)

    @abstractmethod
    def real_gpu(self) -> Lab | None:
        """The Lab for one-GPU experiments on hardware, or None where there is none to use."""

    @abstractmethod
    def spawn(self, fn: Callable[..., Any], *args: Any, timeout: float = SPAWN_SECONDS) -> Job:
        """Run `fn(lab, *args)` in a second process. A fault there leaves this one working."""

    @abstractmethod
    def clock(self) -> float:
        """The host's clock in seconds, shared by spawned processes."""

    @abstractmethod
    def sleep(self, seconds: float) -> None:
        """Let time pass on `clock`."""

    @abstractmethod
    def peer_enabled(self, src: int, dst: int) -> bool:
        """Whether this process has enabled access from GPU `src` to GPU `dst` just now."""

    @abstractmethod
    def allocation(self, pointer: int) -> tuple[int, int]:
        """The base address and size of the cudaMalloc allocation that holds `pointer`."""

    @abstractmethod
    def cpu_load(self, array: np.ndarray, index: int = 0) -> int:
        """An acquire load from a pinned array of 32-bit or 64-bit integers."""

    @abstractmethod
    def cpu_store(self, array: np.ndarray, index: int, value: int) -> None:
        """A release store to such an array."""

    @abstractmethod
    def cpu_wait(self, array: np.ndarray, index: int, value: int, timeout: float = 1.0) -> bool:
        """Spin with acquire loads until the element equals `value`. False if time ran out."""

    @abstractmethod
    def cpu_adding(self, array: np.ndarray, index: int = 0) -> AbstractContextManager[Tally]:
        """Inside the `with` block, a CPU thread keeps adding 1 to the element, atomically."""


class CheckedLab(Lab):
    """The interface of a virtual Lab, which runs everything under the checker."""

    seed: int
    announce: bool
    step_budget: int
    process: Any
    """The engine's process behind `cp`. It is internal to the virtual machine."""

    @property
    @abstractmethod
    def findings(self) -> list[Finding]: ...

    @property
    @abstractmethod
    def notes(self) -> list[Note]: ...

    @property
    @abstractmethod
    def trace(self) -> Trace: ...

    @abstractmethod
    def report_afresh(self) -> None: ...

    @abstractmethod
    def drain(self) -> None: ...

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


def _start_on(gpu: int, fn: Callable[..., Any], lab: Lab, *args: Any) -> Any:
    lab._move_to(gpu)
    return fn(lab, *args)


def read_script(script: Path) -> bytes:
    if script.suffix in (".ipynb", ".cu"):
        raise KitError(f"{script} is not a Python script. Give a .py file that uses CuPy.")
    try:
        return script.read_bytes()
    except OSError as error:
        raise KitError(f"Cannot read {script}: {error.strerror}. Check the path.") from None


def first_pair(
    machine: Machine, kind: PairKind, among: Container[int] | None = None
) -> Pair | None:
    """The first pair of open GPUs, or of those `among`, that is of this kind in both directions."""
    gpus = machine.open_gpus if among is None else among
    for pair in machine.pairs:
        usable = pair.src in gpus and pair.dst in gpus
        if usable and pair.is_a(kind) and machine.pair(pair.dst, pair.src).is_a(kind):
            return pair
    return None
