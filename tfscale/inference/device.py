"""The device on which a network runs, and the precision in which it computes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from tfscale.errors import InputError

# A CPU is fastest on tiles that fit in its cache.
CPU_TILE_SIZE = 1 << 17
GPU_TILE_SIZE = 1 << 21
CPU_BFLOAT16_CAPABILITIES = ("avx512_bf16", "amx_bf16", "bf16")


@dataclass(frozen=True)
class Device:
    """A PyTorch device, and the dtype of the computation on it."""

    torch_device: torch.device
    dtype: torch.dtype

    @classmethod
    def select_device(cls, use_gpu: bool, exact: bool = False) -> Device:
        """Select the fastest precision that the hardware has, or IEEE float32 if `exact`."""
        if use_gpu:
            require_gpu()
            # With TF32, cuDNN runs float32 convolutions with a 10-bit mantissa.
            torch.backends.cudnn.allow_tf32 = not exact
            supports_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
            torch_device = torch.device("cuda", torch.cuda.current_device())
        else:
            supports_bfloat16 = _has_cpu_bfloat16()
            torch_device = torch.device("cpu")
        dtype = torch.bfloat16 if supports_bfloat16 and not exact else torch.float32
        return cls(torch_device, dtype)

    @property
    def tile_size(self) -> int:
        """The default number of bases in one forward pass."""
        return GPU_TILE_SIZE if self.torch_device.type == "cuda" else CPU_TILE_SIZE

    def __str__(self) -> str:
        name = "CPU"
        if self.torch_device.type == "cuda":
            name = torch.cuda.get_device_name(self.torch_device)
        return f"{name}, {str(self.dtype).removeprefix('torch.')}"


def _has_cpu_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    has_instructions = any(capabilities.get(name) for name in CPU_BFLOAT16_CAPABILITIES)
    return has_instructions and torch.backends.mkldnn.is_available()


def require_gpu() -> None:
    """Raise InputError unless PyTorch has a CUDA device."""
    if not torch.cuda.is_available():
        raise InputError(
            "compute.device",
            f"a GPU was asked for, but PyTorch {torch.__version__} detects no CUDA device",
            "Install a CUDA build of PyTorch on a machine with a GPU, or use --device cpu.",
        )


def to_host_array(tensor: torch.Tensor) -> np.ndarray:
    """Convert `tensor` to a numpy array, without a copy if it is on the CPU."""
    if not tensor.is_cuda:
        return tensor.numpy()
    # PyTorch reuses pinned memory, and a transfer into it is much faster.
    return torch.empty_like(tensor, device="cpu", pin_memory=True).copy_(tensor).numpy()
