"""The audit: how robust a model is, with nothing to choose."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from .api import Folder, _run, _run_in_free_folder
from .data import Dataset, load_data
from .data.loading import DataLike
from .data.saving import file_name
from .errors import check_whole
from .models.devices import own_device
from .pipeline.experiment import Experiment, Observer
from .pipeline.folders import check_folder
from .pipeline.parts import ModelLike, as_spec
from .pipeline.results import Results
from .reporting import Report
from .reporting.scorecard import Scorecard, early_lines
from .studies.audit import CLOUDS, audit_experiment, suite_seconds
from .wording import duration


@torch.inference_mode(False)
def audit(
    model: ModelLike = "pointnet",
    data: DataLike = "shapes",
    *,
    seed: int = 0,
    out: Folder = None,
    under: Folder = None,
    name: str | None = None,
    check: bool = True,
    device: str = "auto",
    scheduler: str | None = None,
    observer: Observer | None = None,
) -> Report:
    """Test a model against everyday damage, and find the smallest attack that breaks each cloud.

    Args:
        model: What ``load_model`` takes, or a module or function from [B, N, 3] to logits.
        data: A ``Dataset``; or what ``load_data`` takes, of which 100 clouds are drawn.
        seed, out, under, name, check, device, scheduler: As for ``evaluate``.
        observer: Told how long the audit will take, and each result as it comes in.

    Returns:
        A ``Report`` that prints as a scorecard. Its ``scorecard``, ``smallest_budgets`` and
        ``curves`` are DataFrames.

    Example:
        >>> import pointprobe as pp, torch
        >>> def by_height(points):
        ...     return points[..., 2].mean(dim=1, keepdim=True) * torch.tensor([1.0, -1])
        >>> data = pp.Dataset(torch.full((1, 16, 3), 0.02), [0])
        >>> found = pp.audit(by_height, data).smallest_budgets.set_index("threat")
        >>> print(f"{found.loc['linf', 'smallest']:.2f}")
        0.02
    """
    check_whole("seed", seed, 0)
    here = own_device(device, scheduler is not None)
    if out is not None:
        check_folder(Path(out))
    spec, observer = as_spec(model), observer or Observer()
    if not isinstance(data, Dataset):
        loaded = spec.load(device=here)
        points, seen = loaded.interface.points, loaded.trained_on
        data = load_data(data, limit=CLOUDS, default_points=points, exclude=seen, seed=seed)
    name = name or spec.name()
    experiment = audit_experiment(
        name, spec, data, seed=seed, check=check, device=here, tell=observer.note
    )
    experiment.parts.worker_device = device if scheduler else None
    observer = _telling(observer, experiment, is_local=scheduler is None)
    if out is None and under is not None:
        stem = Path(under, f"audit_{file_name(name)}_{experiment.identity()[:8]}")
        return _run_in_free_folder(experiment, stem, observer, scheduler, ())
    return _run(experiment, None if out is None else Path(out), observer, scheduler, ())


def _telling(observer: Observer, experiment: Experiment, *, is_local: bool) -> Observer:
    """``observer``, which is also told the time that the audit needs, and its early results."""
    if observer == Observer():
        return observer
    told: set[str] = set()

    def begin(seconds: float) -> None:
        more = suite_seconds(experiment)
        further = f", and up to {duration(more)} more if the model withstands its attacks"
        observer.note(
            f"The audit will take about {duration(seconds)}{'' if is_local else ' of one worker'}"
            f"{further if more else ''}. Cheap results come first."
        )
        observer.begin(seconds)

    def tell(so_far: Callable[[], Results]) -> None:
        card = Scorecard.of(so_far())
        for threat, line in early_lines(card).items() if card else ():
            if threat not in told:
                told.add(threat)
                observer.note(f"  {line.strip()}")

    return replace(observer, begin=begin, results=tell)
