"""The passes of the model: what each iterate achieves, and the gradient of its loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from ... import geometry
from ..core.task import gradient_of
from .context import Context
from .searches import Observation, map_tensors
from .views import Penalty, View, ViewLoss


@dataclass(frozen=True)
class Objective:
    views: Sequence[View]
    loss: ViewLoss
    penalty: Penalty | None
    regulariser: Callable[[Tensor], Tensor | None]
    steer: Callable[[Tensor, Tensor, Context], Tensor]
    needs_every_view: bool = False
    # Whether a loss of zero means that there is nothing left to gain.
    is_hinged: bool = False

    def __call__(self, context: Context) -> Observation:
        """Takes at most a batch through the model at once. Under ``no_grad``, gradients are 0."""
        count, size = len(context.rows), context.task.batch_size
        if count <= size:
            return self._observe(context)
        parts = [context.of(context.searches.select(span)) for span in geometry.spans(count, size)]
        return map_tensors(lambda *x: torch.cat(x), *map(self._observe, parts))

    def _observe(self, context: Context) -> Observation:
        wants_gradient = torch.is_grad_enabled()
        points = (context.clean + context.offsets).requires_grad_(wants_gradient)
        first, losses, gaps, gradients = None, [], [], []
        for view in self.views:
            if not (view.selects or wants_gradient):
                continue
            logits = _logits(view, points, context)
            first = logits.detach() if first is None else first
            criterion = context.criterion.relaxed() if view.relaxed else context.criterion
            loss = view.weight * (view.loss or self.loss)(logits, criterion, first)
            losses.append(loss.detach())
            if view.selects:
                gaps.append(criterion.shortfall(logits.detach()))
            # A margin that is met has no gradient. Only on the CPU is it free to ask.
            if not points.is_cpu or loss.any() or not self.is_hinged:
                own = gradient_of(loss, points)
                if view.normalised:
                    own = view.weight * (own / geometry.lengths(own, (1, 2))).to(own.dtype)
                gradients.append(own)

        gradient = reduce(torch.add, gradients) if gradients else torch.zeros_like(points)
        fools = [gap < 0 for gap in gaps]
        fools_all = reduce(torch.logical_and, fools)
        rank = (fools_all if self.needs_every_view else fools[0]).long() + fools_all
        is_stuck = ~(gradient.flatten(1).any(dim=1) | fools[0])
        penalty = torch.zeros_like(gaps[0])
        if wants_gradient:
            penalty, gradient = self._with_soft_terms(points, gradient, penalty, context)
        total, is_own = reduce(torch.add, losses), torch.ones_like(fools_all)
        shortfall = reduce(torch.add, [gap.clamp(min=0) for gap in gaps])
        if self.is_hinged:
            is_stuck = is_stuck & (total > 0)
        return Observation(rank, shortfall, total, penalty, gradient, is_stuck, is_own)

    def _with_soft_terms(
        self, points: Tensor, gradient: Tensor, penalty: Tensor, context: Context
    ) -> tuple[Tensor, Tensor]:
        searches, soft = context.searches, self.regulariser(points)
        if self.penalty:
            penalty = self.penalty.distance(points, context)
            weighted = searches.penalty_weight.value * penalty
            soft = weighted if soft is None else soft + weighted
        if soft is not None:
            gradient = gradient + gradient_of(searches.relaxation * soft, points)
        return penalty.detach(), self.steer(gradient, points.detach(), context)


def _logits(view: View, points: Tensor, context: Context) -> Tensor:
    shown = view.transform(points, context)
    if view.task is None:
        return context.task.logits(shown, context.rows, keeps_order=view.keeps_order)
    device = view.task.points.device
    logits = view.task.logits(
        shown.to(device), context.rows.to(device), keeps_order=view.keeps_order
    )
    return logits.to(points.device)
