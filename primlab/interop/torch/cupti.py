"""Detaching CUPTI, which torch's profiler leaves attached, so that every later launch is slower.

With TEARDOWN_CUPTI=1, Kineto detaches it on a thread that cannot be waited for, and a profiler that
starts meanwhile loses its kernels. CUPTI's manual allows a direct call instead, once the card is
idle and the buffers are flushed, if no other thread uses CUDA.
"""

import ctypes
import os
import sys
import threading
import traceback

import torch
from torch.torch_version import TorchVersion

_FLUSH_FORCED = 1
_SAFE_WITH_GRAPHS = "12.6"  # before it, a CUDA graph crashes when CUPTI attaches again
_CUDA_USERS = "torch.nn", "torch.autograd", "torch.optim", "torch.cuda", "torch.utils.data"


def detach() -> str:
    """Gives why it stays attached, if it does."""
    version = torch.version.cuda or "0"
    if "TEARDOWN_CUPTI" in os.environ:
        return "" if os.environ["TEARDOWN_CUPTI"] == "1" else "TEARDOWN_CUPTI says so"
    if TorchVersion(version) < _SAFE_WITH_GRAPHS:
        return f"detaching it is not safe before CUDA {_SAFE_WITH_GRAPHS}"
    if _others_may_use_cuda():
        return "another thread may be using CUDA"
    try:  # unlike CDLL, PyDLL keeps Python's other threads waiting
        cupti = ctypes.PyDLL(f"libcupti.so.{version.partition('.')[0]}", os.RTLD_NOLOAD)
    except (AttributeError, OSError):
        return "its library was not found"
    for device in range(torch.cuda.device_count()):
        if torch._C._cuda_hasPrimaryContext(device):  # type: ignore[attr-defined]
            torch.cuda.synchronize(device)
    status = cupti.cuptiActivityFlushAll(_FLUSH_FORCED) or cupti.cuptiFinalize()
    return f"detaching it failed with error {status}" if status else ""


def _others_may_use_cuda() -> bool:
    """As NCCL's watchdog does, a loader that pins memory, or a model on another thread."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return True
    tops = (top for thread, top in sys._current_frames().items() if thread != threading.get_ident())
    frames = (frame for top in tops for frame, _ in traceback.walk_stack(top))
    return any(own.f_globals.get("__name__", "").startswith(_CUDA_USERS) for own in frames)
