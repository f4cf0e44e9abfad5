"""Attacks that use a network made by `pointprobe train`."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ... import geometry
from ...architectures.autoencoder import AutoEncoder
from ...architectures.lggan import LGGAN
from ...architectures.network import Network
from ...architectures.priors import RawGAN
from ...errors import InputError
from ...models.loading import load_network
from ..core.attack import Attack
from ..core.controls import matched_noise
from ..core.task import Task
from ..engine import fields
from ..engine.gradient import GradientAttack
from ..engine.views import Penalty


class LearnedAttack(Attack):
    network_kind: ClassVar[type[Network]]
    # What follows `pointprobe train` to make its weights.
    training: ClassVar[str]

    weights: str | Path | None = Field(default=None, description="A file from `pointprobe train`.")

    def network(self, device: torch.device | None = None) -> Any:
        if self.weights is None:
            raise InputError(
                f"{self.name} needs ,weights=FILE, from `pointprobe train {self.training}`"
            )
        return load_network(self.weights, self.network_kind, f"for {self.name}").to(device)

    def helpers(self) -> dict[str, Any]:
        return {"weights": self.network()}

    def adaptive(self) -> Attack | None:
        return None


class LGGANAttack(LearnedAttack):
    """LG-GAN (Zhou et al. 2020): one pass of a generator. Without a target, it draws one.

    Example:
        >>> import pointprobe as pp
        >>> pp.attacks.LGGANAttack(weights="mine.safetensors").label
        'lg-gan,weights=mine.safetensors'
    """

    name, training = "lg-gan", "lg-gan --victim MODEL"
    network_kind, budget_kinds = LGGAN, ()

    @torch.no_grad()
    def propose(self, task: Task, budget: None) -> list[Tensor]:
        network, targets = self.network(task.points.device), task.targets
        if network.classes != (classes := task.classifier.class_count(task.data)):
            raise InputError(f"{self.weights} is for {network.classes} classes, not {classes}")
        if targets is None:
            targets = network.wrong_classes(task.labels, task.draws.uniform(0, 1, classes))
        elif not network.aims[targets].all():
            raise InputError(f"{self.weights} was not trained for these targets")
        pairs = list(zip(task.points.split(1), targets.split(1), strict=True))
        return geometry.parallel_map(lambda pair: network.perturb(*pair)[0], pairs)


class LearnedAE(LearnedAttack):
    """An auto-encoder whose reconstructions fool the classifier (Hamdi et al. 2020, appendix).

    Example:
        >>> import pointprobe as pp
        >>> pp.attacks.LearnedAE(weights="mine.safetensors").label
        'learned-ae,weights=mine.safetensors'
    """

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
    """3D-Adv that also raises the score of a GAN's critic (Hamdi et al. 2020, appendix).

    Example:
        >>> import pointprobe as pp
        >>> pp.attacks.GANPrior(weights="mine.safetensors").label
        'gan-prior,weights=mine.safetensors'
    """

    name, training = "gan-prior", "r-gan"
    network_kind = RawGAN

    prior_weight: float = Field(default=1.0, gt=0, description="The weight of the critic's score.")
    bisect_penalty: fields.BisectPenalty = False

    def adaptive(self) -> Attack:
        return GradientAttack.adaptive(self)

    def inert(self) -> dict[str, str]:
        return super().inert() | {"penalty": "here, where the critic is the penalty"}

    def soft_constraint(self, task: Task) -> Penalty:
        critic = self.network(task.points.device)
        return Penalty(lambda points, _: -critic(points)[:, 0], self.prior_weight)
