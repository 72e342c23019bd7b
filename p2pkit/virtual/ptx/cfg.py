"""A kernel's control-flow graph: which block leads to which, and which register feeds which."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from p2pkit.virtual.ptx import program as ir
from p2pkit.virtual.ptx import semantics

Registers = frozenset[str]

_NAME = re.compile(r"\b[A-Za-z]\w*")
_INPUTS = "value address vote mask lane nanoseconds template arguments condition when"
ACCESS_COST = 20  # in steps of the budget; arithmetic costs one


class Place(NamedTuple):
    block: int
    position: int


def targets(step: Any) -> tuple[str, ...]:
    if isinstance(step, ir.Load):
        return step.targets
    return (step.target,) if getattr(step, "target", None) else ()


def inputs(step: Any) -> list[ir.Expression]:
    single = filter(None, (getattr(step, name, None) for name in _INPUTS.split()))
    return [*single, *getattr(step, "values", ()), *getattr(step, "operands", ())]


def is_collective(step: Any) -> bool:
    """Whether this is a barrier or a warp operation, at which threads wait for each other."""
    return isinstance(step, ir.Barrier | ir.Warp)


def orders_memory(step: Any) -> bool:
    """Whether this is __syncthreads or __syncwarp. Shuffles and votes order nothing."""
    return isinstance(step, ir.Barrier) or (isinstance(step, ir.Warp) and step.operation == "sync")


def is_strong(step: Any) -> bool:
    """Whether this is an atomic or volatile access, which PTX calls strong."""
    return isinstance(step, ir.Load | ir.Store | ir.Atomic) and step.order != "weak"


class ControlFlowGraph:
    """The basic blocks of one kernel, numbered from 0, with their edges and live registers.

    Each collective step has a block to itself, which jumps to the next. So a thread that waits is
    always at the start of a block, where `live_in` names all of its state.
    """

    def __init__(self, kernel: ir.Kernel) -> None:
        self.bits = kernel.bits
        self.blocks = _isolate_collectives(kernel.blocks)
        self.successors = [_successors(block.end) for block in self.blocks]
        self.predecessors: list[list[int]] = [[] for _ in self.blocks]
        for index, successors in enumerate(self.successors):
            for successor in successors:
                self.predecessors[successor].append(index)
        self.costs = [1 + sum(map(_cost, block.steps)) for block in self.blocks]
        self._uses: dict[Any, Registers] = {}
        self.live_in = self._liveness()

    def uses(self, step: Any) -> Registers:
        if step not in self._uses:
            self._uses[step] = self.named_in(" ".join(inputs(step)))
        return self._uses[step]

    def named_in(self, text: str) -> Registers:
        return frozenset(name for name in _NAME.findall(text) if name in self.bits)

    def live_out(self, index: int) -> Registers:
        return frozenset().union(*(self.live_in[after] for after in self.successors[index]))

    def constant(self, expression: str, depth: int = 4) -> Any:
        """The value of an expression that is the same in every run, or None."""
        values = dict(semantics.SCALAR)
        for name in self.named_in(expression):
            setters: list[Any] = [s for b in self.blocks for s in b.steps if name in targets(s)]
            if not depth or len(setters) != 1 or not isinstance(setters[0], ir.Compute):
                return None
            values[name] = self.constant(setters[0].value, depth - 1)
            if values[name] is None:
                return None
        return eval(expression, values)

    def _liveness(self) -> list[Registers]:
        needs, sets = [], []
        for block in self.blocks:
            live, written = set(self.uses(block.end)), set[str]()
            for step in reversed(block.steps):
                live.difference_update(targets(step))
                live.update(self.uses(step))
                written.update(targets(step))
            needs.append(frozenset(live))
            sets.append(written)
        self.live_in, pending = list(needs), list(range(len(self.blocks)))
        while pending:
            index = pending.pop()
            found = needs[index] | self.live_out(index) - sets[index]
            if found != self.live_in[index]:
                self.live_in[index] = found
                pending += self.predecessors[index]
        return self.live_in

    def loop_bodies(self) -> dict[int, set[int]]:
        """Each loop's blocks, by its head: the target of an edge back up a depth-first search."""
        bodies: dict[int, set[int]] = {}
        seen, path = {0}, {0: iter(self.successors[0])}
        while path:
            index = next(reversed(path))
            successor = next(path[index], None)
            if successor is None:
                del path[index]
            elif successor in path:
                body = reachable([index], self.predecessors, stop=successor)
                bodies.setdefault(successor, {successor}).update(body)
            elif successor not in seen:
                seen.add(successor)
                path[successor] = iter(self.successors[successor])
        return bodies

    @cached_property
    def places(self) -> dict[Any, Place]:
        """Where each step is, and each block's end."""
        return {
            step: Place(index, position)
            for index, block in enumerate(self.blocks)
            for position, step in enumerate((*block.steps, block.end))
        }

    @cached_property
    def _ahead(self) -> list[int]:
        """For each block, a bit for each that can follow it without going round a loop."""
        ahead = [0] * len(self.blocks)
        for index in reversed(range(len(ahead))):
            for successor in self.successors[index]:
                if successor > index:
                    ahead[index] |= 1 << successor | ahead[successor]
        # What follows a loop also follows each block of its body.
        for head, body in sorted(self.loop_bodies().items()):
            exits = ahead[head] & ~sum(1 << index for index in body)
            for index in body:
                ahead[index] |= exits
        return ahead

    def precedes(self, first: Any, second: Any) -> bool:
        """Whether a thread can run these steps in this order, within one pass of any loop."""
        a, b = self.places[first], self.places[second]
        return a < b if a.block == b.block else bool(self._ahead[a.block] >> b.block & 1)

    @cached_property
    def _postdominators(self) -> list[int]:
        """For each block, a bit for each that lies on every path from it to the kernel's end."""
        found, changed = [-1] * len(self.blocks), True
        while changed:
            changed = False
            for index in reversed(range(len(found))):
                common = -1 if self.successors[index] else 0
                for successor in self.successors[index]:
                    common &= found[successor]
                changed |= found[index] != common | 1 << index
                found[index] = common | 1 << index
        return found

    def guarded_by(self, index: int) -> set[int]:
        """The blocks that run or not according to this block's branch."""
        certain = max(self._postdominators[index], 0) & ~(1 << index)
        edges = [[to for to in each if not certain >> to & 1] for each in self.successors]
        return reachable(edges[index], edges)

    @cached_property
    def guarded_by_thread(self) -> list[set[int]]:
        """For each branch that tests threadIdx, the blocks that run or not according to it."""
        steps = [step for step in self.places if not hasattr(step, "address")]
        by_thread = self.tainted([], steps, ("tid_x", "tid_y", "tid_z", "laneid", "warpid"))
        return [
            self.guarded_by(index)
            for index, block in enumerate(self.blocks)
            if self.uses(block.end) & by_thread
        ]

    def used_by(self, steps: Iterable[Any]) -> Registers:
        return frozenset().union(*map(self.uses, steps))

    def sources(self, registers: Registers, steps: list[Any]) -> Registers:
        """These registers, and all that they are computed from."""
        found = set(registers)
        for step in _until_stable(steps[::-1], found):
            if not found.isdisjoint(targets(step)):
                found |= self.uses(step)
        return frozenset(found)

    def tainted(self, origins: list[Any], steps: list[Any], also: Iterable[str] = ()) -> Registers:
        """The registers that depend on what these steps return."""
        found = {*also, *(name for step in origins for name in targets(step))}
        for step in _until_stable(steps if found else [], found):
            if not found.isdisjoint(self.uses(step)):
                found.update(targets(step))
        return frozenset(found)


def _until_stable(steps: list[Any], found: set[str]) -> Iterator[Any]:
    size = -1
    while size != len(found):
        size = len(found)
        yield from steps


def _cost(step: Any) -> int:
    return 1 if isinstance(step, ir.Compute) else ACCESS_COST


def _successors(end: Any) -> tuple[int, ...]:
    if isinstance(end, ir.Branch):
        return end.yes, end.no
    return (end.to,) if isinstance(end, ir.Jump) else ()


def reachable(starts: Iterable[int], edges: Sequence[Any], stop: int | None = None) -> set[int]:
    pending = list(starts)
    seen = set(pending)
    while pending:
        index = pending.pop()
        if index != stop:
            fresh = set(edges[index]) - seen
            seen |= fresh
            pending += fresh
    return seen


def _isolate_collectives(blocks: tuple[ir.Block, ...]) -> list[ir.Block]:
    pieces = [_cut(block.steps) for block in blocks]
    first = [0, *accumulate(map(len, pieces))]
    result: list[ir.Block] = []
    for block, (*leading, last) in zip(blocks, pieces, strict=True):
        for steps in leading:
            result.append(ir.Block(steps, ir.Jump(len(result) + 1), block.line))
        end = block.end
        if isinstance(end, ir.Jump):
            end = ir.Jump(first[end.to])
        elif isinstance(end, ir.Branch):
            end = replace(end, yes=first[end.yes], no=first[end.no])
        result.append(ir.Block(last, end, block.line))
    return result


def _cut(steps: tuple[ir.Step, ...]) -> list[tuple[ir.Step, ...]]:
    """Runs of ordinary steps, and each collective step alone. The last piece is an ordinary one."""
    pieces: list[tuple[ir.Step, ...]] = []
    for collective, group in groupby(steps, is_collective):
        run = tuple(group)
        pieces += [(step,) for step in run] if collective else [run]
    return pieces if steps and not is_collective(steps[-1]) else [*pieces, ()]
