"""Wraps torch optimisers behind one interface that takes the learning rate at each step."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Muon, Optimizer
from torch.overrides import TorchFunctionMode

_MIN_MATRIX_SIDE = 24  # narrower weights (depthwise and output layers) have too low a rank to orthogonalise
_ADAM_RATE_FACTOR = 3  # output and normalisation layers converge too slowly at Muon's learning rate


class MixedOptimiser:
    """Optimises matrix-shaped weights with Muon and the rest with AdamW.

    Muon orthogonalises each update, which converges in fewer steps. This matters most on a CPU.
    """

    def __init__(self, model: nn.Module) -> None:
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._precision_mode = nullcontext() if has_bfloat16(parameters[0].device) else _Float32Mode()
        # Muon accepts only 2D tensors, so it receives views that share each kernel's memory.
        self._matrix_views = [
            (parameter, _view_as_matrix(parameter.detach()))
            for parameter in parameters
            if _is_muon_compatible(parameter)
        ]
        adam_parameters = [parameter for parameter in parameters if not _is_muon_compatible(parameter)]
        self.torch_optimisers: list[Optimizer] = [AdamW(adam_parameters, weight_decay=0.0, fused=True)]
        if self._matrix_views:
            matrices = [matrix for _, matrix in self._matrix_views]
            self.torch_optimisers.append(
                Muon(matrices, weight_decay=0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw")
            )

    def step(self, learning_rate: float) -> None:
        """Update the parameters from their gradients. AdamW uses a multiple of `learning_rate`."""
        for parameter, matrix in self._matrix_views:
            matrix.grad = None if parameter.grad is None else _view_as_matrix(parameter.grad)
        for optimiser in self.torch_optimisers:
            rate_factor = _ADAM_RATE_FACTOR if isinstance(optimiser, AdamW) else 1
            optimiser.param_groups[0]["lr"] = learning_rate * rate_factor
            with self._precision_mode:
                optimiser.step()


class SingleOptimiser:
    """Adapts one torch optimiser to the interface of MixedOptimiser."""

    def __init__(self, optimiser: Optimizer) -> None:
        self.torch_optimisers = [optimiser]

    def step(self, learning_rate: float) -> None:
        """Update the parameters from their gradients at `learning_rate`."""
        (optimiser,) = self.torch_optimisers
        optimiser.param_groups[0]["lr"] = learning_rate
        optimiser.step()


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 in hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


class _Float32Mode(TorchFunctionMode):
    """Casts bfloat16 results to float32. Muon hard-codes bfloat16, whose emulation dominates a step."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        return result.float() if isinstance(result, Tensor) and result.dtype == torch.bfloat16 else result


def _is_muon_compatible(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(weight.shape[:2]) >= _MIN_MATRIX_SIDE


def _view_as_matrix(weight: Tensor) -> Tensor:
    """Return a 2D view of a linear layer's weight or of a channels-last convolution kernel."""
    return weight.movedim(1, -1).view(len(weight), -1)
