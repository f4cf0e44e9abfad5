"""What a model promises about itself."""

from typing import Any, NamedTuple

import torch

# The share of a card's memory that a batch may take.
_GPU_SHARE = 1 / 8


class Capabilities(NamedTuple):
    """Promises that let pointprobe run a model faster. They are taken on trust.

    A model makes them by having a ``capabilities`` attribute, as the built-in networks do.

    Args:
        thread_safe: Several threads may call it at once, so each core takes its own clouds.
        batch_invariant: A cloud's logits are the same to the bit in any batch, so verdicts are
            taken many clouds at a time.
        order_invariant: The order of a cloud's points makes no difference, so no shuffled copies
            are classified.
        any_size: It takes any number of points, whatever number it was trained on.
        portable: It runs on any device, so ``device="auto"`` takes it to a GPU if there is one.
        batch_points: How many points it should be given at once on the CPU.
        gpu_points: The same on any other device. If memory runs out, it is halved. A model
            that makes no promises gets more on a CUDA card of over 40 GB.

    Example:
        >>> import pointprobe as pp, torch
        >>> class Centre(torch.nn.Linear):
        ...     capabilities = pp.Capabilities(thread_safe=True, order_invariant=True)
        ...     def forward(self, points):
        ...         return super().forward(points.mean(dim=1))
        >>> pp.adapt(Centre(3, 2)).capabilities.thread_safe
        True
    """

    thread_safe: bool = False
    batch_invariant: bool = False
    order_invariant: bool = False
    any_size: bool = False
    portable: bool = False
    # Networks that hold every edge in memory are fastest on two clouds.
    batch_points: int = 2048
    gpu_points: int = 32768


def capabilities_of(model: Any) -> Capabilities:
    """None, for a model that declares none."""
    declared = getattr(model, "capabilities", None)
    return declared if isinstance(declared, Capabilities) else Capabilities()


def points_on_card(device: torch.device, bytes_a_point: int) -> int:
    """How many points, as a power of two, fill a share of a CUDA card's memory."""
    memory = torch.cuda.get_device_properties(device).total_memory
    return 2 ** (int(_GPU_SHARE * memory / bytes_a_point).bit_length() - 1)
