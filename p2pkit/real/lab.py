"""The Lab on hardware: CuPy itself, and what CuPy lacks."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from operator import methodcaller
from pathlib import Path
from typing import Any, Self

import numpy as np

from p2pkit.errors import KitError
from p2pkit.lab import DISTURBED, SPAWN_SECONDS, Job, Lab, ScriptRun, Tally, Turn, Unavailable
from p2pkit.machine import Machine, record
from p2pkit.machine.doctor.checkup import ProbeResult
from p2pkit.real import advice, cpu, trials
from p2pkit.real.driver import Driver
from p2pkit.real.interference import InterferenceProbe
from p2pkit.real.nvml import Nvml
from p2pkit.real.occupancy import Occupancy
from p2pkit.real.script import run_script
from p2pkit.real.spawn import Spawned
from p2pkit.real.survey import survey
from p2pkit.source import Source
from p2pkit.status import Status

_QUIET_SECONDS = 10.0  # between two warnings of disturbed timings
_RECENT_SECONDS = 30.0  # the longest from a timing to its picture


class RealLab(Lab):
    """The visible GPUs. Opening one creates no context."""

    virtual = False

    def __init__(self, driver: Driver, machine: Machine | None = None) -> None:
        if not driver.count():
            raise KitError(
                "CUDA sees no GPU. Check CUDA_VISIBLE_DEVICES, or use a virtual machine."
            )
        self.driver = driver
        self._nvml = Nvml.of(driver)
        self.uuids = self._nvml.uuids
        self.machine = machine or record.with_record(survey(driver, self._nvml), self.uuids)
        self.source = Source("measured", self.machine.name)
        self.cp = advice.import_cupy(driver, self.machine)
        self._occupancy = Occupancy(driver, self._nvml)
        self.closed = self._occupancy.closed(self.machine)
        """Why each GPU that is missing from `gpus` could not be opened, when this Lab was."""
        self._compared: set[tuple[int, int]] = set()
        self._hung = False
        self._warned, self._disturbed = -_QUIET_SECONDS, -math.inf
        self._refuse_after_fault()
        advice.CellAdvice(driver).install()

    def __reduce__(self) -> tuple[Any, ...]:
        known = {"closed": self.closed, "_compared": self._compared, "_hung": self._hung}
        return methodcaller("_reopen", self.machine), (type(self),), known

    @classmethod
    def _reopen(cls, machine: Machine) -> Self:
        return cls(Driver(), machine)

    @property
    def gpus(self) -> tuple[int, ...]:
        return tuple(gpu.index for gpu in self.machine.gpus if gpu.index not in self.closed)

    def real_gpu(self) -> Lab | None:
        return self if self.gpus else None

    def spawn(self, fn: Callable[..., Any], *args: Any, timeout: float = SPAWN_SECONDS) -> Job:
        return Spawned(self._from_home(fn), (self, *args), timeout)

    def verify(self, *pairs: tuple[int, int]) -> None:
        """A pair that fails goes on record, and stderr says that the machine is to blame."""
        links = (self.machine.pair(*ends) for ends in pairs)
        peers = {(min(p.src, p.dst), max(p.src, p.dst)) for p in links if p.is_a("peer")}
        new = sorted(ends for ends in peers - self._compared if not self.closed.keys() & ends)
        if new and not self._hung:
            for trial in trials.quick_trials(self, new, trials.LIMIT_SECONDS):
                self._learn(trial)
                if self._hung:
                    break
        if untried := [ends for ends in new if ends not in self._compared]:
            raise Unavailable(
                f"GPU {untried[0][0]} and GPU {untried[0][1]} are left alone: an earlier trial "
                "hung, and may have left a GPU stuck. Run `p2pkit doctor`."
            )

    def _learn(self, trial: ProbeResult) -> None:
        src, dst = trial.gpus
        self._compared.add((src, dst))
        if trial.outcome == "skipped":
            print(f"GPU {src} and GPU {dst} could not be tested first. {trial.detail}")
        elif trial.outcome != "passed":
            self._hung = trial.outcome == "hangs"
            self.machine = record.marked(self.machine, [(src, dst)])
            with suppress(OSError):  # Then the next process finds out for itself.
                record.note([self.uuids[src], self.uuids[dst]], trial.outcome)
            print(
                f"GPU {src} and GPU {dst} claim peer access, but failed a test of it. "
                f"{trial.detail} That is this machine's fault, and not yours, so the pair is left "
                f"out. `p2pkit doctor --pair {src},{dst}` gives the likely cause.",
                file=sys.stderr,
            )

    def process_memory(self, gpu: int) -> int | None:
        runtime = self.cp.cuda.runtime

        @contextmanager
        def allocated(nbytes: int) -> Iterator[None]:
            pointer = runtime.malloc(nbytes)
            try:
                yield
            finally:
                runtime.free(pointer)

        with self.on(self.machine.gpu(gpu).index):
            return self._occupancy.own_bytes(gpu, allocated)

    def _has_context(self, gpu: int) -> bool:
        return self.driver.has_context(gpu)

    def _run_script(
        self, path: Path, source: bytes, args: list[str], timeout: float, show: bool
    ) -> ScriptRun:
        return run_script(path, args, self.source, timeout, show)

    @contextmanager
    def turn(self, *gpus: int) -> Iterator[Turn]:
        """Afterwards, the turn's `disturbed` says what else was on the GPUs, or is empty."""
        chosen = sorted({self.machine.gpu(gpu).index for gpu in gpus} or self.gpus)
        self._refuse_after_fault()
        with self.on(chosen[0]):  # From here on the current device is one that is open.
            probe = InterferenceProbe(self.cp, self._nvml, chosen)
        with self._services.hold([self.uuids[gpu] for gpu in chosen]) as turn:
            self._wait_for(chosen)
            before = probe.look()
            try:
                yield turn
            finally:
                self._wait_for(chosen)  # The turn's time limit then covers an endless kernel.
            turn.disturbed = turn.disturbed or before or probe.look()
        if turn.disturbed:
            self._disturbed = self.clock()
        if turn.disturbed and self.clock() - self._warned > _QUIET_SECONDS:
            self._warned = self.clock()
            print(f"Timings made just now are disturbed: {turn.disturbed}.", file=sys.stderr)

    def _label_for_timings(self) -> Source:
        """It is marked if a recent turn was disturbed, and no picture has said so yet."""
        since, self._disturbed = self.clock() - self._disturbed, -math.inf
        return replace(self.source, note=DISTURBED) if since < _RECENT_SECONDS else self.source

    def clock(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0.0, seconds))

    def peer_enabled(self, src: int, dst: int) -> bool:
        """CUDA has no query for this, so try to enable it, and undo that if it works."""
        capable = self.machine.pair(src, dst).peer_access
        if not (capable and self.driver.has_context(src) and self.driver.has_context(dst)):
            return False
        runtime = self.cp.cuda.runtime
        with self.on(src):
            try:
                runtime.deviceEnablePeerAccess(dst)
            except runtime.CUDARuntimeError as error:
                if error.status == Status.PEER_ACCESS_ALREADY_ENABLED:
                    return True
                if error.status == Status.TOO_MANY_PEERS:
                    return False
                raise
            runtime.deviceDisablePeerAccess(dst)
        return False

    def allocation(self, pointer: int) -> tuple[int, int]:
        owner = self.cp.cuda.runtime.pointerGetAttributes(pointer).device
        if owner < 0:
            raise KitError(f"{pointer:#x} is in no CUDA allocation of this process.")
        with self.on(owner):
            self.cp.cuda.runtime.free(0)  # does nothing but make the context current
            return self.driver.address_range(pointer)

    def cpu_load(self, array: np.ndarray, index: int = 0) -> int:
        return cpu.load(array, index)

    def cpu_store(self, array: np.ndarray, index: int, value: int) -> None:
        cpu.store(array, index, value)

    def cpu_wait(self, array: np.ndarray, index: int, value: int, timeout: float = 1.0) -> bool:
        return cpu.wait(array, index, value, timeout)

    def cpu_adding(self, array: np.ndarray, index: int = 0) -> AbstractContextManager[Tally]:
        return cpu.adding(array, index)

    def _wait_for(self, gpus: list[int]) -> None:
        for gpu in gpus:
            self.cp.cuda.Device(gpu).synchronize()

    def _refuse_after_fault(self) -> None:
        if (status := self.driver.stream_status()) in advice.STICKY:
            raise KitError(advice.restart_message(status))
