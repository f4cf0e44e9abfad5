"""The model under test: any classifier, made to take [B, N, 3] and return logits."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Protocol, cast

import torch
from torch import Tensor, nn

from .. import geometry
from ..acceleration import Equivalent
from ..architectures.capabilities import Capabilities, capabilities_of, points_on_card
from ..architectures.network import Network
from ..data import Dataset
from ..data.features import with_normals_turned
from ..data.frames import rotation_to_z
from ..data.inheritance import inherited, with_points
from ..data.point_labels import categories_of
from ..errors import InputError, describe
from ..geometry import Clouds
from ..randomness import Draws, reseed, seeded
from .interface import Interface, Model, first_parameter, logits_of
from .modes import frozen, full_precision
from .origin import Origin

# How many points go through a model at once for verdicts, where clouds may share a batch.
_VERDICT_POINTS = 32768
# A guess at the bytes of a card's memory that an unknown model needs for each point.
_GPU_BYTES = 80_000
# A lead below this share of the largest logit may not survive another batch's rounding.
_CLOSE_CALL, _CLOSE_ON_KERNELS = 0.02, 0.002
# The draws of a random defence over which an attack averages each pass.
_DEFENSE_DRAWS = 2
# Keeps a verdict's draws apart from any that an attack sees.
_FOR_VERDICT, _FOR_MODEL = 0, -1
# Added to the logits of the parts of other categories. It is finite, so that no loss is NaN.
_RULED_OUT = -1e4


class Preprocessor(Protocol):
    """What a classifier needs of the defence before it."""

    gradient: Any
    capabilities: Any
    keeps_order: bool

    def apply_to(
        self, points: Tensor, draws: Draws, model: Callable[[Tensor, slice], Tensor] | None
    ) -> Clouds: ...


class Classifier(nn.Module):
    """A model, its interface and any defence before it: z-up clouds in, logits out.

    ``pp.adapt`` and ``pp.load_model`` make one. It never changes: ``behind`` and ``changed`` give
    another that shares the model.

    Args:
        model: The module or function that is called.
        interface: What it expects and returns, with nothing left to probe.
        defense: What the clouds pass through first.
        is_random: Whether the model draws random numbers even in eval mode.
        trained_on: Fingerprints of clouds that its weights are known to have been trained on.
        doubts: What loading it found to be wrong, as sentences that follow its name.
        notes: What loading it did that the user should know, as such sentences too.
        arguments: What its constructor was given, by dotted name, as ``load_model`` takes them.
        equivalent: What ``attack_logits`` calls in place of the model. Verdicts never do.

    Shapes:
        Clouds [B, N, 3], or a list of [N, 3], give logits [B, K]. A model that takes features
        gets them after the coordinates. A segmenter gives [B, N, K], row for row with the points
        given: one that a defence drops or replaces takes the logits of the nearest that is left.

    Example:
        >>> import pointprobe as pp
        >>> classifier = pp.adapt(pp.load_model("pointnet")).behind(pp.load_defense("sor"))
        >>> classifier(pp.load_data("shapes", limit=2).points).shape
        torch.Size([2, 40])
    """

    model: Model
    interface: Interface
    defense: Preprocessor | None
    is_random: bool
    trained_on: frozenset[str]
    doubts: tuple[str, ...]
    notes: tuple[str, ...]
    arguments: Mapping[str, Any]
    equivalent: Equivalent | None

    def __init__(
        self,
        model: Model,
        interface: Interface,
        defense: Preprocessor | None = None,
        *,
        is_random: bool = False,
        trained_on: frozenset[str] = frozenset(),
        doubts: tuple[str, ...] = (),
        notes: tuple[str, ...] = (),
        arguments: Mapping[str, Any] | None = None,
        equivalent: Equivalent | None = None,
    ) -> None:
        super().__init__()
        super().__setattr__("model", cast(nn.Module, model))
        self.training = getattr(model, "training", False)
        # Not a submodule, so that the state dict and the mode are the model's alone.
        vars(self).update(
            interface=interface,
            defense=defense,
            is_random=is_random,
            trained_on=trained_on,
            doubts=doubts,
            notes=notes,
            arguments=dict(arguments or {}),
            equivalent=equivalent,
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in Classifier.__annotations__:
            raise AttributeError(f"a Classifier does not change; use changed({name}=...)")
        super().__setattr__(name, value)

    def changed(self, **parts: Any) -> "Classifier":
        """A copy with other values for some of the constructor's arguments."""
        own = {name: getattr(self, name) for name in Classifier.__annotations__}
        return Classifier(**own | parts)

    def behind(self, defense: Preprocessor | None) -> "Classifier":
        return self.changed(defense=defense)

    @property
    def segments(self) -> bool:
        """Whether it labels points, and not clouds."""
        return self.interface.point_scores is not None

    @property
    def device(self) -> torch.device:
        return first_parameter(self.model).device

    @property
    def capabilities(self) -> Capabilities:
        """What holds for the model and its defence together."""
        own = capabilities_of(self.model)
        if not hasattr(self.model, "capabilities") and first_parameter(self.model).is_cuda:
            points = max(points_on_card(self.device, _GPU_BYTES), own.gpu_points)
            own = own._replace(gpu_points=points)
        if fast := self.equivalent:
            own = own._replace(
                thread_safe=fast.thread_safe, batch_invariant=False, batch_points=fast.batch_points
            )
        if self.defense is None:
            return own
        theirs = capabilities_of(self.defense)
        return own._replace(
            thread_safe=own.thread_safe and theirs.thread_safe,
            batch_invariant=own.batch_invariant and theirs.batch_invariant,
            order_invariant=own.order_invariant and theirs.order_invariant,
        )

    @property
    def tolerates_rounding(self) -> bool:
        """Whether a search on it may multiply in 16 bits, and would gain by that."""
        if self.equivalent:
            return self.equivalent.tolerates_rounding
        is_on_cpu_kernels = self.capabilities.thread_safe and self.device.type == "cpu"
        return geometry.HAS_PAIRS and (is_on_cpu_kernels or self.is_on_gpu_kernels)

    @property
    def is_on_gpu_kernels(self) -> bool:
        """Whether it is a built-in network on those, behind no defence but a built-in one."""
        is_ours = self.defense is None or capabilities_of(self.defense).batch_invariant
        return is_ours and isinstance(self.model, Network) and self.model.is_on_gpu_kernels

    def forward(self, points: Clouds, categories: Tensor | None = None) -> Tensor:
        """Without the move into the model's normalisation, which needs the clean clouds.

        A segmenter that takes ``categories`` gets their numbers [B], with a batch of clouds.
        """
        if self.interface.category:
            if categories is None or not isinstance(points, Tensor):
                raise InputError("this model takes a batch of clouds, and their categories [B]")
            origin = Origin(points, categories=categories.to(points.device))
            return self._logits(points, origin, 0, _FOR_VERDICT)
        return geometry.map_sizes(lambda x: self._logits(x, Origin(x), 0, _FOR_VERDICT), points)

    def origin(self, data: Dataset) -> Origin:
        """Of clouds of one size: their clean versions if ``data`` has them, else themselves."""
        clean = data.points if data.clean is None else data.clean
        origin = Origin.of(self._batch(clean), data.frame, self.interface.normalisation)
        features = data.features if data.clean is None else data.clean_features
        origin = replace(origin, features=self._chosen_features(features, data))
        return self._with_categories(origin, data) if self.segments else origin

    def _with_categories(self, origin: Origin, data: Dataset) -> Origin:
        """A model that does not name its parts is taken to have the data's."""
        names = self.interface.class_names or data.point_class_names
        if (parts := data.parts(names)) is not None:
            origin = replace(origin, parts=parts.to(self.device))
        if self.interface.category is None:
            return origin
        categories, most = data.categories(categories_of(names)), self.interface.categories
        if most and categories.max() >= most:
            raise InputError(f"the model takes {most} categories, but {data.name} has more")
        return replace(origin, categories=categories.to(self.device))

    def _batch(self, clouds: Clouds) -> Tensor:
        return (clouds if isinstance(clouds, Tensor) else torch.stack(list(clouds))).to(self.device)

    def _chosen_features(self, features: Clouds | None, data: Dataset) -> Tensor | None:
        """Those that the model takes, with any stored normals turned to its up axis."""
        columns = self.interface.feature_columns(data.feature_names)
        if features is None or not columns:
            return None
        batch, turn = self._batch(features), rotation_to_z(self.interface.up).T
        if self.interface.up != "z":
            rows = with_normals_turned(
                batch.flatten(0, 1).numpy(force=True), data.feature_names, turn
            )
            batch = torch.from_numpy(rows).view(batch.shape).to(batch)
        return batch[..., columns]

    def attack_logits(self, points: Tensor, origin: Origin, seed: int) -> Tensor:
        """Differentiable logits [B, K], through draws of the defence that no verdict uses.

        ``points`` [B, N, 3] may be followed by their features; else they inherit the origin's.
        """
        if points.shape[2] == 3:
            points = origin.with_features(points)
        if self.defense is None or self.defense.gradient != "averaged":
            return self._logits(points, origin, seed, 1)
        draws = range(1, 1 + _DEFENSE_DRAWS)
        return torch.stack([self._logits(points, origin, seed, n) for n in draws]).mean(dim=0)

    @torch.no_grad()
    def verdict_logits(self, points: Clouds, data: Dataset, seed: int = 0) -> Tensor:
        """Float32 logits [n, K], on the CPU, for ``points``: one version of each cloud of ``data``.

        Each cloud gets the class that it would get alone. Random draws depend on ``seed`` and on
        the cloud itself, so that it gets that class again after it is saved. A segmenter
        gives [n, N, K], or a list of [N, K] if the sizes differ.
        """
        clean, own = (
            (data.points, data.features)
            if data.clean is None
            else (data.clean, data.clean_features)
        )
        data, groups = (
            with_points(replace(data, clean=clean, clean_features=own), points),
            defaultdict(list),
        )
        for row, (after, before) in enumerate(zip(points, clean, strict=True)):
            groups[len(after), len(before)].append(row)
        found: dict[int, Tensor] = {}
        with frozen(self.model), seeded(0), geometry.low_precision(False):
            most = max(_VERDICT_POINTS, self.capabilities.gpu_points // 4)
            for (size, _), rows in groups.items():
                for span in geometry.spans(len(rows), most // size):
                    part = data.select(rows[span])
                    batch, origin = self._batch(part.points).float(), self.origin(part)
                    if (features := self._chosen_features(part.features, part)) is not None:
                        batch = torch.cat([batch, features], dim=2)
                    with full_precision(self.device):
                        logits = self._as_if_alone(batch, origin, seed)
                    found.update(zip(rows[span], logits.cpu(), strict=True))
        logits = cast(Tensor, geometry.stacked([found[row] for row in range(len(points))]))
        if logits[0].shape[-1] < 2:
            raise InputError(f"the model returns {len(logits[0])} value a cloud, not class scores")
        if (is_broken := geometry.map_sizes(lambda x: x.isnan().flatten(1).any(1), logits)).any():
            raise InputError(
                f"the model returns NaN for cloud {data.ids[is_broken.byte().argmax()]}"
            )
        return logits

    def predict(self, points: Clouds, data: Dataset, seed: int = 0) -> Tensor:
        """The classes [n], or each point's, that ``verdict_logits`` gives."""
        return geometry.map_sizes(lambda x: x.argmax(-1), self.verdict_logits(points, data, seed))

    def class_count(self, data: Dataset) -> int:
        first = data.select(slice(1))
        return self.behind(None).verdict_logits(first.points, first).shape[-1]

    def _as_if_alone(self, points: Tensor, origin: Origin, seed: int) -> Tensor:
        def alone(row: int) -> Tensor:
            own = slice(row, row + 1)
            reseed(seeds[row])
            return self._logits(points[own], origin[own], seed, _FOR_VERDICT)[0]

        if self.capabilities.batch_invariant:
            return self._logits(points, origin, seed, _FOR_VERDICT)
        seeds = Draws.by_content(seed, points).branch(_FOR_MODEL).seeds()
        if points.is_cpu or self.is_random or self.segments:
            return torch.stack([alone(row) for row in range(len(points))])
        logits = self._logits(points, origin, seed, _FOR_VERDICT)
        first, second = logits.topk(2, dim=1).values.unbind(dim=1)
        close_call = _CLOSE_ON_KERNELS if self.is_on_gpu_kernels else _CLOSE_CALL
        is_close = first - second < close_call * logits.abs().amax(dim=1)
        for row in is_close.nonzero()[:, 0].tolist():
            logits[row] = alone(row)
        return logits

    def _logits(self, points: Tensor, origin: Origin, seed: int, draw: int) -> Tensor:
        def defended_logits(clouds: Tensor, rows: slice) -> Tensor:
            logits = undefended(clouds, rows)
            if not self.segments or (self.defense and self.defense.keeps_order):
                return logits
            return _at_points(logits, clouds, points[rows])

        def undefended(clouds: Tensor, rows: slice) -> Tensor:
            if points.shape[2] > 3:  # What a defence returns is matched with what it was given.
                given = points[rows]
                features = inherited(clouds, given[..., :3].detach(), given[..., 3:], False)
                clouds = torch.cat([clouds, features], dim=2)
            return self._undefended_logits(model, clouds, origin[rows])

        model = self.model if draw == _FOR_VERDICT else self.equivalent or self.model
        if self.defense is None:
            return self._undefended_logits(model, points, origin)
        draws = Draws.by_content(seed, points[..., :3]).branch(draw)
        defended = self.defense.apply_to(points[..., :3], draws, undefended)
        if isinstance(defended, Tensor):
            return defended_logits(defended, slice(None))
        return torch.cat(
            [defended_logits(x[None], slice(row, row + 1)) for row, x in enumerate(defended)]
        )

    def _undefended_logits(self, model: Model, points: Tensor, origin: Origin) -> Tensor:
        resized = self._resized(points, origin)
        try:
            logits = logits_of(model, self.interface, origin.placed(resized), origin.categories)
        except RuntimeError as error:
            if not origin.needs_float64 or isinstance(error, torch.OutOfMemoryError):
                raise
            raise InputError(
                "the data's own coordinates are too far from zero for float32, and the model "
                f"failed on float64 ({describe(error)}); let it centre them before it casts them"
            ) from error
        if self.segments and resized is not points:
            logits = _at_points(logits, resized, points)
        # Where the counts differ, matching the classes says so.
        if origin.parts is None or origin.parts.shape[1] != logits.shape[2]:
            return logits
        return logits + _RULED_OUT * ~origin.parts[:, None]

    def _resized(self, points: Tensor, origin: Origin) -> Tensor:
        """Thinned or repeated, where the model takes only the clean clouds' number of points."""
        wanted = self.interface.points
        if wanted in (None, points.shape[1]) or wanted != origin.clean.shape[1]:
            return points
        if capabilities_of(self.model).any_size:
            return points
        order = geometry.farthest_points(points[..., :3], wanted)
        return geometry.gather(points, order[:, torch.arange(wanted) % order.shape[1]])


def _at_points(logits: Tensor, seen: Tensor, points: Tensor) -> Tensor:
    """For each of ``points``, the ``logits`` [B, M, K] of the nearest that was ``seen``."""
    return geometry.gather(logits, geometry.nearest_point(points[..., :3], seen[..., :3]))
