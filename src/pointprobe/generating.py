"""`generate`: adversarial clouds from noise."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from .architectures.gan import gan_in
from .data import Dataset, modelnet
from .data.classes import number_of, positions_of
from .data.loading import DataLike, load_data, load_splits
from .defenses.registry import DefenseLike
from .errors import InputError
from .models import load_model
from .models.devices import check_device, move, own_device
from .pipeline.experiment import Observer
from .pipeline.folders import check_folder
from .pipeline.migrations import read_manifest
from .pipeline.parts import (
    ModelLike,
    ModelSpec,
    Parts,
    as_spec,
    listed,
    named_defenses,
    named_models,
)
from .pipeline.results import Results, Sets
from .pipeline.running import finished, outline
from .reporting.generation import GenerationReport
from .studies.generative.experiment import Generating
from .studies.generative.plan import Plan
from .studies.generative.quality import quality
from .studies.generative.realism import MOST_EXAMPLES
from .studies.generative.results import Made, generative_columns
from .training.loop import Progress
from .training.splits import stacked_split, with_trained_classes

_WITNESSES = ("pointnet2-msg", "dgcnn")
# The measures of quality take quadratic time.
_MOST_COMPARED = 200


def generate(
    model: ModelLike,
    data: DataLike,
    class_name: str,
    out: str | PathLike[str],
    *,
    generator: Any = "advgcgan-plus",
    reference: Dataset | None = None,
    target: str | int | None = None,
    samples: int = 200,
    transfer: Sequence[ModelLike] | Mapping[str, ModelLike] = (),
    defenses: Sequence[DefenseLike] = (),
    adaptive: bool = True,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    reading: Mapping[str, Any] | None = None,
    reuse: Sequence[str | PathLike[str]] = (),
    scheduler: str | None = None,
    dry_run: bool = False,
    progress: Progress = lambda *_: None,
) -> Any:
    """Train AdvGCGAN's second stage (Dai et al. 2021) to make clouds that fool ``model``.

    Args:
        model: The victim: a name, a file, a module or a function.
        data: Real clouds of the class: training clouds, or a source whose test split is the
            reference. Those of other classes make the test of realism stricter.
        class_name: The class to make.
        out: A folder for the results, where the same call resumes.
        generator: A first stage: a name, a weight file or a ``GAN``. It decides the form of stage
            2: "advgcgan" has the paper's losses, and "advgcgan-plus" has ours.
        reference: Real test clouds, against which quality is measured.
        target: The class that the model is to give.
        samples: How many clouds [N, 3] to make.
        transfer: Other models to classify them. The first is the witness, by default a bundled
            network that knows the class.
        defenses: The victim classifies the clouds behind each, too.
        adaptive: Whether to train again behind each defence.
        settings: Changes to the second stage's recipe.
        seed: The same seed gives the same clouds.
        device: "cpu", "cuda" or "auto".
        reading: Keywords for ``load_data``, where ``data`` is a source.
        reuse: Other runs whose finished sets are not made again.
        scheduler: The address of a Dask cluster.
        dry_run: Return the sets and an estimate of the time, as text, and write nothing.
        progress: Called with the steps done, the steps in all, and a line after each epoch.

    Returns:
        A report whose ``summary``, ``quality`` and ``clouds`` are DataFrames.

    Example:
        >>> import pointprobe as pp
        >>> chairs = pp.load_data("shapes", limit=4, classes=["chair"])
        >>> "3 sets" in pp.generate("pointnet", chairs, "chair", "run", dry_run=True)
        True
    """
    spec = as_spec(model)
    if not transfer and positions_of([class_name], modelnet.CLASS_NAMES)[0] >= 0:
        transfer = [next(name for name in _WITNESSES if name != spec.name())]
    models, guards = named_models([(spec.name(), spec)], transfer), named_defenses(defenses)
    victim, *others = models
    plan = Plan(
        victims=[victim],
        classes=[class_name],
        transfer=others,
        defenses=list(guards),
        adaptive=adaptive,
        variants=[dict(settings or {})],
        target=target,
        samples=samples,
        seed=seed,
    )
    parts = Parts(
        models, {}, guards, own_device(device, scheduler is not None), device if scheduler else None
    )
    generating = _prepared(plan, parts, generator, data, reference, reading or {}, Path(out))
    return _run(generating, Path(out), reuse, scheduler, dry_run, progress)


def run_plan(
    plan: Plan, data: DataLike, limit: int | None, out: Path, device: str, **running: Any
) -> Any:
    """On a bundled first stage, with all parts by name. ``limit`` cuts each split."""
    models = {name: ModelSpec(name) for name in (*plan.victims, *plan.transfer)}
    attacks = {text: text for text in plan.baselines}
    parts = Parts(models, attacks, named_defenses(plan.defenses), device)
    return _run(
        _prepared(plan, parts, plan.generator, data, None, {"limit": limit}, out), out, **running
    )


@torch.inference_mode(False)
def _prepared(
    plan: Plan,
    parts: Parts,
    generator: Any,
    data: DataLike,
    reference: Dataset | None,
    reading: Mapping[str, Any],
    out: Path,
) -> Generating:
    check_device(parts.device)
    check_folder(out)
    gan = gan_in(load_model(generator) if isinstance(generator, str | PathLike) else generator)
    if gan is None:
        raise InputError("the generator must be a first stage, from `pointprobe train advgcgan`")
    gan = move(copy.deepcopy(gan), parts.device).eval().requires_grad_(False)
    names = gan.card.class_names if gan.card else ()
    for label in plan.classes if names else ():
        number_of(label, names, "the generator")
    recipes, everything = plan.recipes(gan), None
    if not isinstance(data, Dataset):
        points = gan.sample(torch.tensor([0])).shape[1]
        splits = load_splits(
            data, default_points=points, classes=plan.classes if names else (), **reading
        )
        source, data = data, splits["train"]
        if names:  # Built-in shapes are made on demand, which is slow.
            most = reading.get("limit") or (len(data) if data.synthetic else MOST_EXAMPLES)
            options = {**reading, "limit": most, "points": len(data.points[0])}
            everything = stacked_split(load_data(source, "train", **options), True)
        if reference is None and len(splits.get("test", ())) >= 2 * len(plan.classes):
            reference = splits["test"]
    elif any(value is not None for value in reading.values()):
        raise InputError("the data is loaded already, so it takes no keywords for reading")
    real = stacked_split(data, True)
    if not names:  # As `train` numbered them.
        names = with_trained_classes({"train": real})["train"].class_names
        if len(names) != gan.classes:
            raise InputError(f"the GAN has {gan.classes} classes, but the data has {len(names)}")
    reference = real if reference is None else stacked_split(reference, True)
    return Generating(plan, recipes, parts, gan, names, real, reference, everything or real)


@torch.inference_mode(False)
def _run(
    generating: Generating,
    out: Path,
    reuse: Sequence[Any],
    scheduler: str | None,
    dry_run: bool,
    progress: Progress,
) -> Any:
    others = [Path(other) for other in listed(reuse)]
    for other in others:
        read_manifest(other)
    experiment = generating.experiment()
    if dry_run:
        return outline(experiment, out, others)
    observer = Observer(progress=progress)
    with finished(experiment, out, observer, scheduler=scheduler, reuse=others) as results:
        report = GenerationReport(
            results.manifest,
            generative_columns(results.clouds),
            pd.DataFrame(_qualities(generating, results)),
            Sets(results.sets.readers, Made.of),
            out,
        )
        report.write(out)
    return report


def _qualities(generating: Generating, results: Results) -> Iterator[dict[str, Any]]:
    for entry, read in results.sets.readers.items():
        if entry.source != "attack" and entry.label:
            available = len(generating.of_class(generating.real, entry.label))
            most = min(available, generating.plan.samples, _MOST_COMPARED)
            reference: Any = generating.of_class(generating.reference, entry.label, most).points
            made: Any = read().points[: len(reference)]
            yield Made.of(entry)._asdict() | {"clouds": len(reference)} | quality(made, reference)
