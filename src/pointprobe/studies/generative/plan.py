"""What a generative run asks for, and the AdvGCGAN paper's experiments."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field, NonNegativeInt

from ...architectures.gan import GAN
from ...errors import look_up
from ...settings import Settings
from ...training.anchored_gan import second_stage_of

MAX_SAMPLES = 100_000
# Exact matching takes cubic time, so each cloud gives it a random sample of its points.
EMD_POINTS = 256


class Plan(Settings):
    """Stage 2 for each class, victim and variant; and each baseline on real clouds."""

    title: str = ""
    # The bundled first stage of a paper's experiment.
    generator: str = "advgcgan"
    victims: list[str]
    classes: list[str] = Field(min_length=1)
    # The other classifiers, beside the other victims.
    transfer: list[str] = Field(default=[])
    defenses: list[str] = Field(default=[])
    # Whether stage 2 is also trained behind each defence.
    adaptive: bool = False
    # Changes to the second stage's settings.
    variants: list[dict[str, Any]] = Field(default=[{}])
    target: str | int | None = None
    samples: int = Field(default=200, ge=2, le=MAX_SAMPLES)
    seed: NonNegativeInt = 0
    # Attacks, each with its budget and how many clouds it gets.
    baselines: dict[str, tuple[str | None, int]] = Field(default={})

    def recipes(self, gan: GAN) -> dict[str, Any]:
        """The second stage of each variant for this first stage, by the name of its method."""
        stage = second_stage_of(gan)
        return {
            ",".join([stage.method, *(f"{k}={v}" for k, v in own.items())]): stage(**own)
            for own in self.variants
        }

    def reduced(self, victims: Sequence[str], samples: int | None) -> "Plan":
        """For only some of the victims, or with fewer clouds."""
        for victim in victims:
            look_up("victim", victim, dict.fromkeys(self.victims))
        chosen = [victim for victim in self.victims if victim in victims or not victims]
        return self.changed(
            victims=chosen,
            transfer=self.transfer + [victim for victim in self.victims if victim not in chosen],
            samples=self.samples if samples is None else samples,
        )


_ON_THREE_VICTIMS = Plan(
    victims=["pointnet", "pointnet2-ssg", "dgcnn"],
    classes=["chair", "airplane"],
    transfer=["pointnet2-msg"],
    defenses=["srs,drop=0.2", "sor", "sor,k=10"],
    samples=50,
)
PAPER_PLANS = {
    "advgcgan": _ON_THREE_VICTIMS.changed(
        title="AdvGCGAN: success, defences, quality, transfer and baselines",
        classes=["chair"],
        defenses=["srs,drop=0.2", "sor"],
        baselines={"ifgm": ("l2=1.8", 20)},
    ),
    "advgcgan-weights": Plan(
        title="AdvGCGAN: the weights of the losses",
        victims=["pointnet"],
        classes=["chair"],
        defenses=["sor"],
        samples=50,
        variants=[
            {"adversarial_weight": 0.01},
            {"adversarial_weight": 0.5},
            {"outlier_weight": 0, "uniformity_weight": 0},
        ],
    ),
    "advgcgan-plus": _ON_THREE_VICTIMS.changed(
        title="AdvGCGAN+: success, defences, quality and transfer", generator="advgcgan-plus"
    ),
}
