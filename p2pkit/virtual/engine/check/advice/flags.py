"""The fix for a race that a flag was meant to prevent: which side lacks a fence or a barrier.

One side makes its access and then sets a flag. The other reads the flag and then makes its own.
The code gives the candidates, and what has run so far tells which of them belong together.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

from p2pkit.virtual.engine.check.advice.threads import in_one_block
from p2pkit.virtual.engine.check.advice.words import Race, at, before_next_pass, between
from p2pkit.virtual.engine.check.sites import AccessSite, InstructionSite, KernelOperation
from p2pkit.virtual.ptx.program import Barrier, Fence, Purpose, Scope


class Side(NamedTuple):
    """An access and a flag's instruction, in program order, with what lies between them."""

    first: Any
    second: Any
    flag: InstructionSite
    fences: list[InstructionSite]  # those that have run, and the flag itself if it orders
    lacks_barrier: bool  # some threads make the access and leave the flag to another
    in_one_pass: bool

    @property
    def steps(self) -> list[InstructionSite]:
        widest = sorted(self.fences, key=lambda site: site.scope)[-1:]
        return [*widest, self.flag]

    def where(self) -> str:
        what = "the flag and the data" if self.flag is self.first else "the data and the flag"
        place = between(self.first.line, self.second.line, what)
        if not self.in_one_pass:
            place = before_next_pass(self.first.line, self.second.line)
        return f"in {self.flag.operation.name} {place}"


class Handshake(NamedTuple):
    setter: Side
    waiter: Side

    @property
    def steps(self) -> list[InstructionSite]:
        return [*self.setter.steps, *self.waiter.steps]

    def fix(self) -> str:
        setter, waiter = self
        apart = setter.flag.operation.party != waiter.flag.operation.party
        fence = "__threadfence_system()" if apart else "__threadfence()"
        sentences = [*lacks(setter, fence), *lacks(waiter, fence)]
        return " ".join(sentences) or (
            f"The flag set on {at(setter.flag.line)} and read on {at(waiter.flag.line)} does not "
            "keep these two apart. Check the value that is waited for, and if the memory is used "
            "again, make the writer wait for a second flag that says it has been read."
        )


def lacks(side: Side, fence: str) -> Iterator[str]:
    """A sentence for each thing that this side is missing."""
    sets = side.flag is side.second
    if side.lacks_barrier:
        does = "sets the flag" if sets else "waits for the flag"
        yield f"Not every thread {does}: put __syncthreads() {side.where()}."
    if not side.fences:
        who = "sets" if sets else "reads"
        after = ", after that barrier" if side.lacks_barrier and sets else ""
        yield f"The side that {who} the flag has no fence: put {fence} {side.where()}{after}."


def find(race: Race) -> Handshake | None:
    """The likeliest flag between these two. A reader that did not wait can have come first."""
    a, b = race.earlier.site, race.later.site
    for first, second in (a, b), (b, a):
        pairs = product(sides(first, setting=True), sides(second, setting=False))
        found = [Handshake(*pair) for pair in pairs if _share_a_flag(*pair)]
        if found and not (in_one_block(race) and _is_ticket(found)):
            return min(found, key=_unlikeliness)
    return None


def _share_a_flag(setter: Side, waiter: Side) -> bool:
    written, read = setter.flag.array, waiter.flag.array
    if not (written and read):
        return waiter.flag.polls  # one side has yet to reach its flag
    return written.allocation is read.allocation and written.start == read.start


def _is_ticket(found: list[Handshake]) -> bool:
    """Within one block, a barrier is the better fix unless a thread really waits for another."""
    return not any(each.waiter.flag.polls or each.waiter.flag.acquires for each in found)


def _unlikeliness(handshake: Handshake) -> tuple[int, ...]:
    return (
        sum(side.flag.array is None for side in handshake),
        sum(not side.in_one_pass for side in handshake),
        sum(side.lacks_barrier + (not side.fences) for side in handshake),
        not handshake.waiter.flag.polls,
    )


def sides(access: Any, setting: bool) -> Iterator[Side]:
    """This access with each flag that can be set after it, or else read before it."""
    launch = access.operation
    if not isinstance(launch, KernelOperation):
        return
    variables = launch.analysis.flow.variable
    for flag in launch.sites:
        is_flag = flag.writes and flag.role.purpose is not Purpose.PAYLOAD
        is_flag = flag.strong and is_flag if setting else flag.witnesses
        if is_flag and variables[flag.step] != variables[access.step]:
            first, second = (access, flag) if setting else (flag, access)
            if side := _side(launch, first, second, flag):
                yield side


def _side(launch: KernelOperation, first: Any, second: Any, flag: InstructionSite) -> Side | None:
    analysis, precedes = launch.analysis, launch.analysis.graph.precedes
    blocks = {first.instruction.block, second.instruction.block}
    loops = [loop.body for loop in analysis.loops.values() if blocks <= loop.body]
    in_one_pass = precedes(first.step, second.step)
    if not (in_one_pass or loops):
        return None

    def is_between(site: InstructionSite) -> bool:
        after, before = precedes(first.step, site.step), precedes(site.step, second.step)
        if in_one_pass:
            return after and before
        return (after or before) and site.instruction.block in min(loops, key=len)

    steps = [site for site in launch.sites if isinstance(site.step, Fence | Barrier)]
    steps = list(filter(is_between, steps))
    access = first if flag is second else second
    has_barrier = any(isinstance(site.step, Barrier) for site in steps)
    lacks_barrier = not has_barrier and _is_left_to_some(launch, flag, access)
    # A fence that has not run is switched off, unless its thread has yet to get there.
    on_its_way = lacks_barrier or flag.array is None
    fences = [s for s in steps if isinstance(s.step, Fence) and (s.fenced or on_its_way)]
    fences += [flag] * (flag.releases if flag is second else flag.acquires)
    return Side(first, second, flag, fences, lacks_barrier, in_one_pass)


def _is_left_to_some(launch: KernelOperation, flag: InstructionSite, access: Any) -> bool:
    """Whether a test of threadIdx lets a thread make the access and skip the flag."""
    return launch.block_size > 1 and any(
        flag.instruction.block in guarded and access.instruction.block not in guarded
        for guarded in launch.analysis.graph.guarded_by_thread
    )


def too_narrow(sites: Iterable[AccessSite], race: Race) -> list[AccessSite]:
    """Those of these atomics and fences whose scope does not cover both sides."""
    one_gpu = race.earlier.site.role.party == race.later.site.role.party
    needed = Scope.DEVICE if one_gpu else Scope.SYSTEM
    narrow = (site for site in sites if isinstance(site, InstructionSite) and site.scope < needed)
    return sorted(narrow, key=lambda site: site.line.number)
