"""Builds the kernel for one plan with NVRTC, which needs no GPU, and keeps the result on disk."""

import contextlib
import hashlib
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cuda.bindings import nvrtc

from inference.engines.monokernel.plan import Plan
from inference.engines.monokernel.status import KernelError, checked

SOURCES = Path(__file__).with_name("kernel")
# With no contraction by the compiler, a token's rounding can't depend on how a stage was inlined.
OPTIONS = (
    "--std=c++20",
    "-default-device",
    "--fmad=false",
    "--ftz=true",
    "--ptxas-options=-v",
    "-lineinfo",
)


@dataclass(frozen=True)
class Build:
    cubin: bytes
    log: str

    @property
    def spilled_bytes(self) -> int:
        return self._figure("bytes spill stores")

    @property
    def shared_bytes(self) -> int:
        """Without the ring, which takes what is left."""
        return self._figure("bytes smem")

    def _figure(self, unit: str) -> int:
        return int(re.findall(rf"(\d+) {unit}", self.log)[0])


def _files(plan: Plan) -> dict[str, bytes]:
    files = {path.name: path.read_bytes() for path in sorted(SOURCES.glob("*.cu*"))}
    return files | {"sizes.cuh": plan.header().encode()}


def compile_kernel(plan: Plan) -> Build:
    headers = _files(plan)
    source = headers.pop("decode.cu")
    names = [name.encode() for name in headers]
    program = checked(
        nvrtc.nvrtcCreateProgram(source, b"decode.cu", len(names), list(headers.values()), names)
    )
    try:
        options = [option.encode() for option in (f"--gpu-architecture={plan.target}", *OPTIONS)]
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(checked(nvrtc.nvrtcGetProgramLogSize(program)))
        checked(nvrtc.nvrtcGetProgramLog(program, log))
        text = log.decode(errors="replace").rstrip("\0\n")
        if failed:
            raise KernelError(f"NVRTC could not build it for {plan.target}: {text}")
        cubin = bytearray(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return Build(bytes(cubin), text)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cached_cubin(plan: Plan) -> bytes:
    """A cache that is damaged or can't be written only costs the time to compile."""
    recipe = repr((_files(plan), plan.target, OPTIONS, nvrtc.nvrtcVersion()[1:]))
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = home / "hotloop" / "kernels" / hashlib.sha256(recipe.encode()).hexdigest()
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        checksum, cubin = stored[:32], stored[32:]
        if hashlib.sha256(cubin).digest() == checksum:
            return cubin
    cubin = compile_kernel(plan).cubin
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(hashlib.sha256(cubin).digest() + cubin)
        Path(partial.name).replace(path)
    return cubin
