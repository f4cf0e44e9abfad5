"""A PGD step through pointprobe on other people's models, unedited, beside the bare module.

The folder holds a clone of each repository under its own name. A model without its checkpoint gets
the bundled weights, if those fit it; or else random ones, with batch-norm statistics from the data.
"""

import argparse
import gc
import sys
import time
from contextlib import chdir
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import torch
from repositories import CASES, Case
from timing import best_per_cloud, clouds, gradient_step, race, seconds

import pointprobe as pp
from pointprobe.models.accelerating import accelerated
from pointprobe.user_code import parse_arguments
from pointprobe.user_code.project import Project

NAMES = ["ssg", "dgcnn", "pct", "pointmlp", "curvenet", "point-mae", "learning3d"]
MODELS = dict(zip(NAMES, CASES, strict=True))
MODELS["msg"] = MODELS["ssg"]._replace(model="models/pointnet2_cls_msg.py:get_model", weights=None)
MODELS["gdanet"] = Case(
    "GDANet", "model/GDANet_cls.py:GDANET", weights="pretrained/GDANet_ModelNet40_93.4.t7"
)
MODELS["point-transformer"] = Case(
    "Point-Transformers",
    "models/Hengshuang/model.py:PointTransformerCls",
    (
        *("cfg.num_point=1024", "cfg.num_class=40", "cfg.input_dim=3", "cfg.model.nblocks=4"),
        *("cfg.model.nneighbor=16", "cfg.model.transformer_dim=512"),
    ),
)
MODELS["point-pn"] = Case("Point-NN", "models/point_pn.py:Point_PN_mn40")
SIX = NAMES[:6]
BUNDLED = {"ssg": "pointnet2-ssg", "msg": "pointnet2-msg", "dgcnn": "dgcnn"}
STEPS = pp.attacks.PGD().steps


def loaded(folder, name, points, device="cpu", accelerate=True):
    case = MODELS[name]
    with chdir(folder / case.repository):
        weights = case.weights if case.weights and Path(case.weights).is_file() else None
        arguments = parse_arguments(case.arguments)
        model = pp.load_model(
            case.model, weights=weights, arguments=arguments, device=device, accelerate=accelerate
        )
    if weights is None and name in BUNDLED:
        model.model.load_state_dict(pp.load_model(BUNDLED[name]).state_dict())
    elif weights is None:
        for module in model.modules():
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                module.momentum = 1.0
        with torch.no_grad():
            model.train()(points[:8].to(device))
    return model.eval().requires_grad_(False)


def compiled_step(model, points):
    """Seconds a cloud under torch.compile, and those of its first call."""
    for project in (item for item in gc.get_objects() if type(item) is Project):
        if type(model.model).__module__ in project.modules:
            sys.modules.update(project.modules)  # Dynamo looks a model's files up there.
    compiled = partial(gradient_step, torch.compile(model, dynamic=False), points)
    first = seconds(compiled)
    return race({"compiled": compiled}, repeats=3)["compiled"] / len(points), first


def measure(name, model, data, compiles):
    """Our time includes the loop, and confirming each success on the model itself."""
    points = data.points.to(model.device)
    sizes = [1, 2, 4] if points.is_cpu else [32, 128]
    bare, batch = best_per_cloud(partial(gradient_step, model), points, sizes, repeats=2)
    start = time.perf_counter()
    equivalent = accelerated(model, data, STEPS).equivalent
    preparing = time.perf_counter() - start
    goal = pp.attacks.Untargeted(model.predict(data.points, data))
    attack = pp.attacks.PGD(steps=STEPS)
    search = partial(attack.run, model, data, goal, [pp.Linf(0.002)], 0)
    if points.is_cuda:
        search()  # A card chooses its algorithms in the first call.
    start = time.perf_counter()
    passes = search()[0].steps.sum().item()
    ours = (time.perf_counter() - start) / passes
    line = (
        f"{name:17} bare {1e3 * bare:5.3g} ({batch})   ours {1e3 * ours:5.3g}   {bare / ours:4.1f}×"
        f"   prepared in {preparing:4.1f} s"
    )
    if compiles:
        step, first = compiled_step(model, points[:batch])
        line += f"   torch.compile {bare / step:4.1f}× after {first:.0f} s"
    print(line, "\n           ", equivalent.describe() if equivalent else "as written", flush=True)
    return bare / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--data", default="shapes", help="as for `pointprobe evaluate`")
    parser.add_argument("--clouds", type=int, default=16)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--as-written", action="store_true", help="without the equivalent")
    parser.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    parser.add_argument(
        "--compile", action="store_true", help="time torch.compile too; for one model"
    )
    given = parser.parse_args()
    data, ratios = clouds(given.data, given.clouds), {}
    print(f"{torch.get_num_threads()} threads; ms a cloud and step (best batch size)")
    for name in given.models:
        settings = {"device": given.device, "accelerate": not given.as_written}
        model = loaded(given.folder, name, data.points, **settings)
        ratios[name] = measure(name, model, data, given.compile)
    if ratios.keys() >= set(SIX):
        print(f"geometric mean of {', '.join(SIX)}: {geometric_mean(map(ratios.get, SIX)):.1f}×")


if __name__ == "__main__":
    main()
