"""The corruptions and the benchmarks, by name."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from numpy.random import Generator

from ..errors import InputError, check_whole, look_up
from ..user_code import parse_arguments
from . import adding, deformations, density, noise, transforms, views
from .cloud import Cloud

SEVERITIES = (1, 2, 3, 4, 5)


class Corruption(NamedTuple):
    """``function`` takes a cloud, one of ``levels`` (by severity) and its only source of draws.

    A level that counts points is for a cloud of 1,024.
    """

    function: Callable[[Cloud, Any, Generator], Cloud]
    levels: Sequence[float]


class Benchmark(NamedTuple):
    title: str
    paper: str
    corruptions: tuple[str, ...]


_MODELNET_C = {
    "scale": Corruption(transforms.scale, (1.6, 1.7, 1.8, 1.9, 2.0)),
    "jitter": Corruption(noise.jitter, (0.01, 0.02, 0.03, 0.04, 0.05)),
    "rotate": Corruption(transforms.rotate, (6, 12, 18, 24, 30)),
    "drop-global": Corruption(density.drop_global, (0.25, 0.375, 0.5, 0.625, 0.75)),
    "drop-local": Corruption(density.drop_local, (100, 200, 300, 400, 500)),
    "add-global": Corruption(adding.add_global, (10, 20, 30, 40, 50)),
    "add-local": Corruption(adding.add_local, (100, 200, 300, 400, 500)),
}
_MODELNET40_C = {
    "uniform": Corruption(noise.uniform, (0.01, 0.02, 0.03, 0.04, 0.05)),
    "gaussian": Corruption(noise.gaussian, (0.01, 0.015, 0.02, 0.025, 0.03)),
    "impulse": Corruption(noise.impulse, (34, 40, 51, 68, 102)),
    "upsampling": Corruption(adding.upsampling, (204, 256, 341, 512, 1024)),
    "background": Corruption(adding.background, (22, 25, 29, 34, 51)),
    "cutout": Corruption(density.cutout, (2, 3, 5, 7, 10)),
    "density-decrease": Corruption(density.density_decrease, (1, 2, 3, 4, 5)),
    "density-increase": Corruption(density.density_increase, (1, 2, 3, 4, 5)),
    "rotation": Corruption(transforms.rotation, (2.5, 5, 7.5, 10, 15)),
    "shear": Corruption(transforms.shear, (0.05, 0.1, 0.15, 0.2, 0.25)),
    "free-form": Corruption(deformations.free_form, (0.1, 0.2, 0.3, 0.4, 0.5)),
    "rbf": Corruption(deformations.rbf, (0.025, 0.05, 0.075, 0.1, 0.125)),
    "inverse-rbf": Corruption(deformations.inverse_rbf, (0.025, 0.05, 0.075, 0.1, 0.125)),
    "occlusion": Corruption(views.occlusion, (72, 144, 216, 288, 360)),
    "lidar": Corruption(views.lidar, (72, 144, 216, 288, 360)),
}
# One that belongs to neither benchmark gets its line here.
CORRUPTIONS: dict[str, Corruption] = {
    **_MODELNET_C,
    **_MODELNET40_C,
}
BENCHMARKS = {
    "modelnet-c": Benchmark("ModelNet-C", "Ren et al. 2022", tuple(_MODELNET_C)),
    "modelnet40-c": Benchmark("ModelNet40-C", "Sun et al. 2022", tuple(_MODELNET40_C)),
}


def benchmark_of(corruption: str) -> str | None:
    return next((name for name, own in BENCHMARKS.items() if corruption in own.corruptions), None)


def check_severity(severity: Any) -> None:
    if isinstance(severity, bool):
        raise InputError(f"severity must be a number, not {severity}")
    check_whole("severity", severity, SEVERITIES[0], SEVERITIES[-1])


def parse_corruptions(texts: Iterable[str]) -> list[tuple[str, int]]:
    """Each corruption and severity once, from text such as "modelnet-c" or "jitter,severity=3"."""
    chosen = []
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"a corruption is text such as 'jitter,severity=3', not {text!r}")
        name, *assignments = (part.strip() for part in text.split(","))
        look_up("corruption", name, {**BENCHMARKS, **CORRUPTIONS})
        if len(assignments) > 1:
            raise InputError(f"{name} takes one setting, severity; name it again for another")
        severities: Sequence[int] = SEVERITIES
        for setting, value in parse_arguments(assignments).items():
            look_up("corruption setting", setting, {"severity": None})
            check_severity(value)
            severities = [value]
        members = BENCHMARKS[name].corruptions if name in BENCHMARKS else [name]
        chosen += [(member, severity) for member in members for severity in severities]
    return list(dict.fromkeys(chosen))


def explanations() -> dict[str, str]:
    """Of each benchmark and corruption. The first line stands alone."""
    texts = {
        name: f"All of {own.title} ({own.paper}).\n\nIt has {', '.join(own.corruptions)}."
        for name, own in BENCHMARKS.items()
    }
    for name, (function, levels) in CORRUPTIONS.items():
        setting = function.__code__.co_varnames[1]
        texts[name] = (
            f"{function.__doc__}\n\n"
            f"By severity, {setting} = {', '.join(map(str, levels))}. Numbers of points are for a "
            f"cloud of 1,024.\n`{name},severity=3` chooses one severity."
        )
        if benchmark := benchmark_of(name):
            texts[name] += f" From {BENCHMARKS[benchmark].title} ({BENCHMARKS[benchmark].paper})."
    return texts
