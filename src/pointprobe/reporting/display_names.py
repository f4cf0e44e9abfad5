"""What papers call our models, attacks, defences, measures and budgets."""

import re
from collections.abc import Iterable, Mapping

from ..pipeline.manifest import NONE

_NAMES = {
    "pointnet": "PointNet",
    "pointnet2-ssg": "PointNet++ (SSG)",
    "pointnet2-msg": "PointNet++ (MSG)",
    "dgcnn": "DGCNN",
    "dgcnn-robust": "DGCNN (robust)",
    "ldgcnn": "LDGCNN",
    "pct": "PCT",
    "robust": "Robust",
    "standard": "Standard suite",
    "advpc": "AdvPC",
    "advpc-plus": "AdvPC+",
    "advpc-code": "AdvPC (released code)",
    "3d-adv": "3D-Adv",
    "knn": "kNN",
    "fgsm": "FGSM",
    "ifgm": "IFGM",
    "mi-fgm": "MI-FGM",
    "pgd": "PGD",
    "apgd": "APGD",
    "cw": "C&W",
    "tsai": "Tsai et al.",
    "geoa3": "GeoA3",
    "hit-adv": "HiT-ADV",
    "aof": "AOF",
    "ss-aof": "SS-AOF",
    "ss-attack": "SS-Attack",
    "pf-attack": "PF-Attack",
    "ops": "OPS",
    "si-adv": "SI-Adv",
    "si-adv-query": "SI-Adv (queries)",
    "random-search": "Random search",
    "noise": "Noise",
    "saliency": "Saliency",
    "detach": "Detach",
    "occlusion": "Occlusion",
    "add-points": "Add points",
    "add-points-hausdorff": "Add points (Hausdorff)",
    "attach": "Attach",
    "add-clusters": "Add clusters",
    "add-objects": "Add objects",
    "tsi": "TSI",
    "ctri": "CTRI",
    "lg-gan": "LG-GAN",
    "learned-ae": "Learned auto-encoder",
    "gan-prior": "GAN prior",
    NONE: "No defence",
    "srs": "SRS",
    "sor": "SOR",
    "dup-net": "DUP-Net",
    "autoencoder": "Auto-encoder",
    "low-pass": "Low-pass",
    "pointcvar": "PointCVaR",
    "adv-training": "Adversarial training",
    "l2": "L₂",
    "linf": "L∞",
    "point-l2": "Point L₂",
    "points": "Points",
    "chamfer": "Chamfer",
    "hausdorff": "Hausdorff",
    "changed_points": "Points changed",
    "curvature": "Curvature",
    "csd": "CSD",
    "knn_distance": "kNN distance",
    "uniformity": "Uniformity",
    "emd": "EMD",
}


def display_name(label: str, own: Mapping[str, str]) -> str:
    """Any settings follow in brackets, unless ``own`` names the whole label."""
    if label in own:
        return own[label]
    name, _, settings = label.partition(",")
    if name not in own and all(stage in _NAMES for stage in name.split("+")):
        shown = " + ".join(own.get(stage, _NAMES[stage]) for stage in name.split("+"))
    else:
        shown = own.get(name, name)
    return f"{shown} ({settings.replace(',', ', ')})" if settings else shown


def display_names(labels: Iterable[str], own: Mapping[str, str]) -> dict[str, str]:
    """Labels that would share a name keep apart, so that no table averages over them."""
    found = {label: display_name(label, own) for label in labels}
    taken = list(found.values())
    return {
        label: name if taken.count(name) == 1 else f"{name} [{label}]"
        for label, name in found.items()
    }


def budget_name(budget: str) -> str:
    if budget == NONE:
        return "No budget"
    norm, _, size = budget.partition("=")
    size = re.sub(r"(?<=\d)([cm]?m)$", r" \1", size)
    return f"{_NAMES.get(norm, norm)} {size}".strip()
