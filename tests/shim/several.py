"""One real GPU presented as the four of `teaching-4`, so that two-GPU code meets real CuPy.

Every call, kernel and copy really runs, on the one GPU. The shim keeps the books that tell the
four apart: who owns an allocation, which peers are enabled, and a default stream each. It proves
that code is valid CuPy. It proves nothing about links, and its timings are those of local copies.
"""

import dataclasses
import dis
import os
import re
import sys
import threading
from collections import defaultdict
from functools import reduce
from types import SimpleNamespace

import cupy
import numpy as np
from cupy.cuda import runtime

from p2pkit import connecting, machine, real
from p2pkit.experiments.ranks import ONE_CARD
from p2pkit.real.driver import Driver
from p2pkit.real.lab import RealLab
from tests.processes.record import OWN_HOST

WIRING = machine.load("teaching-4")
COUNT = len(WIRING.gpus)
UNMAPPED = np.uint64(0xBAD0000)

enabled = set()
owners = {}  # by the base address of an allocation


def install():
    """From now on, p2pkit finds four real GPUs in this process."""
    real.usable_gpus = lambda: COUNT
    connecting.open_real = open_lab
    os.environ.update(ONE_CARD)  # so that NCCL accepts several ranks in spawned processes
    if str(OWN_HOST) not in sys.path:
        sys.path.insert(0, str(OWN_HOST))


def open_lab():
    card = RealLab(Driver()).machine.gpu(0)
    gpus = tuple(dataclasses.replace(card, index=index) for index in range(COUNT))
    pairs = (
        machine.Pair(p.src, p.dst, p.link, p.peer_access, p.native_atomics) for p in WIRING.pairs
    )
    name = f"one {card.name} posing as {COUNT}"
    return ShimLab._reopen(machine.Machine(name, gpus, tuple(pairs), origin="measured"))


class ShimDriver(Driver):
    def count(self):
        return COUNT

    def uuid(self, gpu):
        return f"{super().uuid(gpu)}-{gpu}"

    def can_access_peer(self, src, dst):
        return bool(can_access_peer(src, dst))

    def native_atomics(self, src, dst):
        return WIRING.pair(src, dst).native_atomics

    def _handle(self, gpu):
        return super()._handle(0)


class ShimLab(RealLab):
    @classmethod
    def _reopen(cls, described):
        install()
        cupy.cuda.set_allocator(lambda size: pools[here.device].malloc(size))
        cupy.ndarray.device = property(device_of)
        lab = cls(ShimDriver(), described)
        lab.cp = cp
        return lab

    def run_script(self, path, *args, **options):
        """A script gets CuPy itself, so a list of GPUs among its arguments becomes all 0s."""
        lists = (re.sub(r"\d+", "0", each) if "," in str(each) else each for each in args)
        return super().run_script(path, *lists, **options)


class Here(threading.local):
    def __init__(self):
        self.device, self.streams = 0, {}


here = Here()


class Stream(cupy.cuda.Stream):
    def __enter__(self):
        self.__dict__.setdefault("outer", []).append(cupy.cuda.get_current_stream())
        return self.use()

    def __exit__(self, *exception):
        self.outer.pop().use()


default_streams = defaultdict(Stream)


def valid(gpu):
    if gpu not in range(COUNT):
        raise runtime.CUDARuntimeError(101)
    return gpu


def set_device(gpu):
    leaving = cupy.cuda.get_current_stream()
    if leaving.ptr:
        here.streams[here.device] = leaving
    here.device = valid(gpu)
    here.streams.get(gpu, default_streams[gpu]).use()


class Device:
    def __init__(self, device=None):
        self.id, self._outer = here.device if device is None else int(device), []

    def __enter__(self):
        previous = here.device
        self.use()
        self._outer.append(previous)
        return self

    def __exit__(self, *exception):
        set_device(self._outer.pop())

    def use(self):
        set_device(self.id)
        return self

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        valid(self.id)
        return getattr(cupy.cuda.Device(0), name)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return self.id == getattr(other, "id", None)

    def __repr__(self):
        return f"<CUDA Device {self.id}>"


def device_of(array):
    """CuPy's own code, compiled or not, must go on seeing the real device."""
    caller = sys._getframe(1)
    operations = caller.f_code.co_code[caller.f_lasti :: -2]
    asked = dis.opname[next(filter(None, operations))] == "LOAD_ATTR"  # zeros are caches
    if asked and not caller.f_globals.get("__name__", "").startswith("cupy"):
        return Device(owner(array.data.ptr))
    return array.data.device


def allocate(size):
    memory = cupy.cuda.Memory(size)
    owners[memory.ptr] = here.device
    return cupy.cuda.MemoryPointer(memory, 0)


def malloc(size):
    address = runtime.malloc(size)
    owners[address] = here.device
    return address


def new_pool():
    return cupy.cuda.MemoryPool(allocate)


pools = defaultdict(new_pool)


def owner(address):
    if not address:
        return here.device
    return owners.get(Driver().address_range(address)[0], here.device)


def reachable(address):
    if runtime.pointerGetAttributes(address).type != runtime.memoryTypeDevice:
        return True
    return owner(address) == here.device or (here.device, owner(address)) in enabled


def pointer_attributes(address):
    found = runtime.pointerGetAttributes(address)
    return SimpleNamespace(
        type=found.type,
        device=owner(address) if found.type == runtime.memoryTypeDevice else found.device,
        devicePointer=found.devicePointer if reachable(address) else 0,
        hostPointer=found.hostPointer,
    )


def can_access_peer(src, dst):
    return int(valid(src) != valid(dst) and WIRING.pair(src, dst).peer_access)


def enable_peer(peer):
    if not can_access_peer(here.device, peer):
        raise runtime.CUDARuntimeError(217)
    if (here.device, peer) in enabled:
        raise runtime.CUDARuntimeError(704)
    enabled.add((here.device, peer))


def disable_peer(peer):
    if (here.device, valid(peer)) not in enabled:
        raise runtime.CUDARuntimeError(705)
    enabled.remove((here.device, peer))


def peer_copy(call):
    def copy(dst, dst_gpu, src, src_gpu, *rest):
        valid(dst_gpu), valid(src_gpu)
        call(dst, 0, src, 0, *rest)

    return copy


def copyto(dst, src, *args, **kwargs):
    if isinstance(src, cupy.ndarray):
        ends = owner(src.data.ptr), owner(dst.data.ptr)
        if can_access_peer(*ends):
            enabled.add(ends)
    cupy.copyto(dst, src, *args, **kwargs)


def asarray(source, *args, **kwargs):
    array = cupy.asarray(source, *args, **kwargs)
    if owner(array.data.ptr) == here.device:
        return array
    local = cupy.empty_like(array)
    copyto(local, array)
    return local


class RawKernel(cupy.RawKernel):
    """A pointer that the current GPU may not use becomes one that really faults."""

    def __call__(self, grid, block, args, **kwargs):
        super().__call__(grid, block, tuple(map(as_seen_here, args)), **kwargs)


def as_seen_here(argument):
    address = argument.data.ptr if isinstance(argument, cupy.ndarray) else argument
    is_address = isinstance(address, int | np.uint64) and address > 1 << 40
    return UNMAPPED if is_address and not reachable(int(address)) else argument


class Overlay:
    """A CuPy module with some names replaced."""

    def __init__(self, module, path, **names):
        vars(self).update(names, _module=module, _path=path)

    def __getattr__(self, name):
        return getattr(self._module, name)

    def __reduce__(self):
        return find_overlay, (self._path,)


def find_overlay(path):
    return reduce(getattr, path, cp)


cp = Overlay(
    cupy,
    (),
    RawKernel=RawKernel,
    asarray=asarray,
    copyto=copyto,
    get_default_memory_pool=lambda: pools[here.device],
    cuda=Overlay(
        cupy.cuda,
        ("cuda",),
        Device=Device,
        Stream=Stream,
        MemoryPool=new_pool,
        get_device_id=lambda: here.device,
        runtime=Overlay(
            runtime,
            ("cuda", "runtime"),
            getDeviceCount=lambda: COUNT,
            getDevice=lambda: here.device,
            setDevice=set_device,
            getDeviceProperties=lambda gpu: runtime.getDeviceProperties(0 * valid(gpu)),
            deviceGetAttribute=lambda name, gpu: runtime.deviceGetAttribute(name, 0 * valid(gpu)),
            deviceCanAccessPeer=can_access_peer,
            deviceEnablePeerAccess=enable_peer,
            deviceDisablePeerAccess=disable_peer,
            malloc=malloc,
            memcpyPeer=peer_copy(runtime.memcpyPeer),
            memcpyPeerAsync=peer_copy(runtime.memcpyPeerAsync),
            pointerGetAttributes=pointer_attributes,
        ),
    ),
)
