"""The built kernel, loaded on a card."""

import ctypes
import weakref

import numpy as np
import torch
from cuda.bindings import driver
from numpy.typing import NDArray

from inference.engines.monokernel.compiler import cached_cubin
from inference.engines.monokernel.launch import Launch
from inference.engines.monokernel.plan import STAGES, Plan
from inference.engines.monokernel.status import checked

THREADS = 384
EMPTY = 0xFFFFFFFF  # a mailbox word that nobody has written


class Program:
    """Use it with its device current."""

    def __init__(self, plan: Plan) -> None:
        torch.cuda.synchronize()  # makes torch's context current for the driver's calls
        self.blocks = plan.blocks
        self._module = checked(driver.cuModuleLoadData(cached_cubin(plan)))
        weakref.finalize(self, driver.cuModuleUnload, self._module).atexit = False
        self._kernel = checked(driver.cuModuleGetFunction(self._module, b"decode"))
        attribute = driver.CUfunction_attribute
        taken = checked(
            driver.cuFuncGetAttribute(attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, self._kernel)
        )
        self._shared_bytes: int = (plan.card.shared_bytes - taken) // 128 * 128
        self.ring_bytes = self._shared_bytes - plan.longest_slab  # a row may hang over its end
        limit = attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        checked(driver.cuFuncSetAttribute(self._kernel, limit, self._shared_bytes))
        clock = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CLOCK_RATE
        kilohertz = checked(driver.cuDeviceGetAttribute(clock, checked(driver.cuCtxGetDevice())))
        self.clock_rate: float = kilohertz * 1e3
        self._mailboxes, self._arguments = self._variable(b"mailboxes"), self._variable(b"launch")

    def start(self, launch: Launch) -> None:
        """Queues the kernel on torch's stream. A cooperative launch has all its blocks running."""
        stream = torch.cuda.current_stream().cuda_stream
        mailboxes, size = self._mailboxes
        checked(driver.cuMemsetD32Async(mailboxes, EMPTY, size // 4, stream))
        arguments, size = self._arguments
        checked(driver.cuMemcpyHtoDAsync(arguments, ctypes.addressof(launch), size, stream))
        shape = (self.blocks, 1, 1, THREADS, 1, 1)
        checked(
            driver.cuLaunchCooperativeKernel(self._kernel, *shape, self._shared_bytes, stream, 0)
        )

    def stage_cycles(self) -> NDArray[np.uint64]:
        """[block, stage] for the last launch, when the plan asked for a profile."""
        cycles = np.empty((self.blocks, len(STAGES)), dtype=np.uint64)
        checked(driver.cuMemcpyDtoH(cycles, *self._variable(b"stage_cycles")))
        return cycles

    def _variable(self, name: bytes) -> tuple[int, int]:
        address, size = checked(driver.cuModuleGetGlobal(self._module, name))
        return int(address), size
