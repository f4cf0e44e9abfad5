"""`generate`: adversarial clouds from noise."""

import copy
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from .architectures.gan import gan_in
from .data import Dataset, modelnet
from .data.classes import number_of, positions_of
from .data.loading import DataLike, load_splits
from .defenses.registry import DefenseLike
from .errors import InputError
from .models import load_model
from .models.devices import check_device, move
from .reporting.generation import GenerationReport
from .studies.bench import Bench, ModelLike, ModelSource, as_source, named_defenses, named_models
from .studies.generative.plan import Plan
from .studies.generative.results import check_generation_folder
from .studies.generative.workshop import Workshop
from .training.loop import Progress
from .training.splits import stacked_split, with_trained_classes

_WITNESSES = ("pointnet2-msg", "dgcnn")


def generate(
    model: ModelLike,
    data: DataLike,
    class_name: str,
    out: str | PathLike[str],
    *,
    generator: Any = "advgcgan",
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
    progress: Progress = lambda *_: None,
) -> GenerationReport:
    """Train AdvGCGAN's second stage to make clouds of one class that fool ``model``.

    ``data`` holds real clouds of the class: training clouds, or a data set whose test split is the
    ``reference`` for quality. ``generator`` is a first stage: a name, a weight file or a ``GAN``.
    The first of ``transfer`` is the witness, by default a bundled network that knows the class.
    Unless ``adaptive`` is off, stage 2 is trained again behind each of ``defenses``.
    ``settings`` change the recipe, and ``reading`` goes to ``load_data``.
    The same call resumes in the folder ``out``.
    """
    source = as_source(model)
    if not transfer:
        witness = next(name for name in _WITNESSES if name != source.name())
        transfer = [witness] * (positions_of([class_name], modelnet.CLASS_NAMES)[0] >= 0)
    models, guards = named_models([(source.name(), source)], transfer), named_defenses(defenses)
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
    bench = Bench(models, [], guards, Path.cwd(), device)
    return _run(plan, bench, generator, data, reference, reading or {}, Path(out), progress)


def run_plan(
    plan: Plan, data: DataLike, limit: int | None, out: Path, device: str, progress: Progress
) -> GenerationReport:
    """On the bundled first stage, and models and defences by name. ``limit`` cuts each split."""
    models = {name: ModelSource(name) for name in (*plan.victims, *plan.transfer)}
    bench = Bench(models, [], named_defenses(plan.defenses), Path.cwd(), device)
    return _run(plan, bench, "advgcgan", data, None, {"limit": limit}, out, progress)


@torch.inference_mode(False)
def _run(
    plan: Plan,
    bench: Bench,
    generator: Any,
    data: DataLike,
    reference: Dataset | None,
    reading: Mapping[str, Any],
    out: Path,
    progress: Progress,
) -> GenerationReport:
    check_device(bench.device)
    check_generation_folder(out)
    gan = gan_in(load_model(generator) if isinstance(generator, str | PathLike) else generator)
    if gan is None:
        raise InputError("the generator must be a first stage, from `pointprobe train advgcgan`")
    gan = move(copy.deepcopy(gan), bench.device).eval().requires_grad_(False)
    names = gan.card.class_names if gan.card else ()
    for label in plan.classes if names else ():
        number_of(label, names, "the generator")
    if not isinstance(data, Dataset):
        points = gan.sample(torch.tensor([0])).shape[1]
        splits = load_splits(data, points=points, classes=plan.classes if names else (), **reading)
        data, reference = splits["train"], reference or splits.get("test")
    if not names:  # As `train` numbered them.
        names = with_trained_classes({"train": stacked_split(data, True)})["train"].class_names
        if len(names) != gan.classes:
            raise InputError(f"the GAN has {gan.classes} classes, but the data has {len(names)}")
    workshop = Workshop(plan, bench, gan, names, data, reference or data)
    with workshop.finished(out, progress) as results:
        report = GenerationReport.of(results)
        report.draw(out)
    return report
