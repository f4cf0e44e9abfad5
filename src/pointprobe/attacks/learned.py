"""Attacks that use a network made by `pointprobe train`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from .. import geometry
from ..errors import InputError
from ..architectures.autoencoder import AutoEncoder
from ..architectures.lggan import LGGAN
from ..models.loading import load_network
from ..architectures.network import Network
from ..architectures.priors import RawGAN
from .base import Attack, Proposal, Task
from .budgets import Budget
from .controls import matched_noise
from .gradient import GradientAttack
from .loop import Loop
from .losses import Penalty


class LearnedAttack(Attack):
    network_kind: ClassVar[type[Network]]
    # What follows `pointprobe train` to make its weights.
    training: ClassVar[str]

    weights: str | Path | None = None

    def network(self, device: torch.device | None = None) -> Any:
        if self.weights is None:
            raise InputError(
                f"{self.name} needs ,weights=FILE, from `pointprobe train {self.training}`"
            )
        return load_network(self.weights, self.network_kind, f"for {self.name}").to(device)

    def check(self, budgets: Sequence[Budget | None]) -> None:
        super().check(budgets)
        self.network()

    def adaptive(self) -> Attack | None:
        return None


class LGGANAttack(LearnedAttack):
    """LG-GAN (Zhou et al. 2020): one pass of a generator. Without a target, it draws one."""

    name, training = "lg-gan", "lg-gan --victim MODEL"
    network_kind, budget_kinds = LGGAN, ()

    @torch.no_grad()
    def propose(self, task: Task, budget: None) -> list[Tensor]:
        network, targets = self.network(task.points.device), task.targets
        if network.classes != (classes := task.victim.classes()):
            raise InputError(f"{self.weights} is for {network.classes} classes, not {classes}")
        if targets is None:
            draws = np.stack([task.random(row).random(classes) for row in range(len(task.points))])
            targets = network.wrong_classes(task.labels, torch.from_numpy(draws))
        elif not network.aims[targets].all():
            raise InputError(f"{self.weights} was not trained for these targets")
        pairs = list(zip(task.points.split(1), targets.split(1), strict=True))
        return geometry.parallel_map(lambda pair: network.perturb(*pair)[0], pairs)


class LearnedAE(LearnedAttack):
    """AdvPC's appendix: an auto-encoder whose reconstructions fool the classifier."""

    name, training = "learned-ae", "learned-ae --victim MODEL"
    network_kind, budget_kinds, keeps_order = AutoEncoder, (), False

    @torch.no_grad()
    def propose(self, task: Task, budget: None) -> Tensor:
        return self.network(task.points.device)(task.points)

    def control(self, clean: Tensor, points: Tensor, random: np.random.Generator) -> Tensor:
        """Each clean point moves as far as some point of the result is from the clean cloud."""
        gaps = points - clean[geometry.nearest_point(points[None], clean[None])[0]]
        moved = clean + gaps[np.resize(random.permutation(len(gaps)), len(clean))]
        return matched_noise(clean, moved, random)


class GANPrior(LearnedAttack, GradientAttack):
    """AdvPC's appendix: 3D-Adv that also raises the score of an r-GAN's or l-GAN's critic."""

    name, training = "gan-prior", "r-gan"
    network_kind = RawGAN

    prior_weight: float = Field(default=1.0, gt=0)
    bisect_penalty: bool = False

    def adaptive(self) -> Attack:
        return GradientAttack.adaptive(self)

    def propose_all(self, task: Task, budgets: Sequence[Any]) -> list[Proposal]:
        critic = self.network(task.points.device)
        prior = Penalty(lambda points, _: -critic(points)[:, 0], self.prior_weight)
        with self.views(task) as views:
            return Loop(self, task, views, budgets, prior).run()
