"""Opening a Lab. Only this module knows both kinds of Lab, and the class that they may be in.

Each part is imported when it is first needed, which keeps `import p2pkit` quick.
"""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager

from p2pkit import own_machine, real, tracebacks
from p2pkit.cards import BLUE, WARN, card, paragraph
from p2pkit.classroom import config
from p2pkit.errors import KitError
from p2pkit.lab import DEFAULT_MACHINE, CheckedLab, Lab, Turn, first_pair
from p2pkit.machine import Machine, PairKind, load


def connect(machine: str | os.PathLike[str] | Machine | None = None, seed: int = 0) -> Lab:
    """Open a Lab on a catalogue machine, a machine file, or "real". Creates no CUDA context.

    With no argument: P2PKIT_MACHINE if that is set, else the machine that a learner chose in
    lesson 0, else the real machine if it has two GPUs or more, else the virtual `teaching-4`.
    Where the real GPUs are taken, or run under MPS, it says so and gives their virtual twin.
    The same seed gives the same virtual run.
    """
    from p2pkit.classroom import activity

    tracebacks.install()
    activity.follow_notebook()
    chosen = machine or _own_machine() or os.environ.get("P2PKIT_MACHINE")
    if chosen == "real":
        return open_real()
    if not chosen and _may_use(gpus=2):
        return _or_its_twin(open_real())
    from p2pkit.virtual.lab import VirtualLab

    chosen = chosen or config.server() or DEFAULT_MACHINE
    described = chosen if isinstance(chosen, Machine) else load(chosen)
    return VirtualLab(described, seed, hardware=single_gpu)


def _or_its_twin(lab: Lab) -> Lab:
    """The real Lab, unless a lesson there could harm others' work, or has no two GPUs to use."""
    from p2pkit.real.advice import why_not_here
    from p2pkit.real.lab import RealLab

    if isinstance(lab, RealLab) and (reason := why_not_here(lab.machine, lab.closed)):
        print(reason)
        return lab._default_copy()
    return lab


def _own_machine() -> Machine | None:
    machine, told = own_machine.resolve()
    if told:
        from IPython.display import display

        markup = card(BLUE if machine else WARN, "", paragraph(told))
        display({"text/plain": told, "text/html": markup}, raw=True)
    return machine


def open_real() -> Lab:
    """The Lab on the visible GPUs. Raises a KitError that says why, if there is none."""
    from p2pkit.classroom import shares
    from p2pkit.real.driver import Driver
    from p2pkit.real.lab import RealLab

    lab = RealLab(Driver())
    shares.require()
    return lab


def single_gpu() -> Lab | None:
    """The Lab for one-GPU experiments, or None where no GPU can be used."""
    from p2pkit.real.advice import why_closed
    from p2pkit.real.lab import RealLab

    try:
        lab = open_real() if _may_use(gpus=1) else None
    except KitError as problem:
        print(f"This machine's GPU is left out. {problem}")
        return None
    if isinstance(lab, RealLab) and not lab.gpus:
        print(why_closed(lab.machine, lab.closed))
    return lab and lab.real_gpu()


def _may_use(gpus: int) -> bool:
    """Whether there are this many GPUs, and the class, if there is one, admits this process."""
    if real.usable_gpus() < gpus:
        return False
    from p2pkit.classroom import shares

    return shares.admit()


class KitServices:
    """The `Services` of a Lab."""

    def twin(self, machine: Machine, seed: int, hardware: Lab | None = None) -> CheckedLab:
        from p2pkit.virtual.lab import VirtualLab

        return VirtualLab(machine, seed, lambda: hardware)

    def lender(self, kind: PairKind) -> Lab:
        server = config.server()  # A student sees only two of its GPUs.
        return connect(server if server and first_pair(server, kind) else DEFAULT_MACHINE)

    def hold(self, uuids: Iterable[str]) -> AbstractContextManager[Turn]:
        from p2pkit.classroom import lease

        return lease.hold(uuids)


Lab._services = KitServices()
