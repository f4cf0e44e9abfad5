"""Each command beside its Python call, on a bundled model and on a tiny one that is not ours.

Times are in seconds. A command's includes starting Python.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from itertools import count, product
from pathlib import Path

import pandas as pd
from timing import seconds

import pointprobe as pp

MODELS = {"pointnet": "pointnet", "own": f"{Path(__file__).resolve().parent}/tiny.py:Small"}
numbers = count()


def fresh(suffix=""):
    return f"{next(numbers)}{suffix}"


def tasks(model, file):
    """By name: the command's words, and the call. Later ones use the first one's run."""
    run, given = fresh(), f"--model {model} --data {file} --no-check"
    clouds = f"{run}/clouds/01_fgsm_linf=0.04.npz"

    def evaluate(**settings):
        return pp.evaluate(model, pp.load_data(file), check=False, **settings)

    def harden():
        network, data = pp.load_model(model), pp.load_data(file, "train")
        pp.train(pp.adapt(network), data, fresh(".safetensors"), epochs=1, adversarial="online")

    start = "pointnet --start pointnet" if model == "pointnet" else model
    return {
        "evaluate": (
            f"evaluate {given} --attack fgsm --out {run}",
            lambda: evaluate(attacks=["fgsm"], out=fresh()),
        ),
        "corrupt": (
            f"evaluate {given} --corruption jitter,severity=3 --out {fresh()}",
            lambda: evaluate(corruptions=["jitter,severity=3"], out=fresh()),
        ),
        "score": (f"score {clouds} --model {model}", lambda: pp.score(clouds, [model])),
        "report": (f"report {run}", lambda: pp.load_run(run).html()),
        "export": (
            f"export {clouds} --out {fresh('.h5')}",
            lambda: pp.save_set(pp.load_data(clouds), fresh(".h5")),
        ),
        "audit": (f"audit {given} --out {fresh()}", lambda: pp.audit(model, file, check=False)),
        "harden": (
            f"train {start} --data {file} --adversarial online --epochs 1 --compare 0 --no-check "
            f"--out {fresh('.safetensors')}",
            harden,
        ),
    }


def measured(words, call, commands_only):
    command = [sys.executable, "-m", "pointprobe", *words.split()]
    times = {"command": seconds(partial(subprocess.run, command, check=True, capture_output=True))}
    return times if commands_only else times | {"python": seconds(call)}


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--sizes", nargs="+", default=["1x256", "1x10240", "2468x256"])
    options.add_argument("--models", nargs="+", default=list(MODELS), choices=MODELS)
    options.add_argument("--skip", nargs="+", default=[], help="names of commands")
    options.add_argument("--commands-only", action="store_true", help="not the Python calls")
    given, rows = options.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        pp.evaluate("pointnet", pp.load_data("shapes", limit=1), attacks=["fgsm"], out=fresh())
        for size, model in product(given.sizes, given.models):
            clouds, points = map(int, size.split("x"))
            pp.save_set(
                pp.load_data("shapes", "train", clouds, points=points), file := fresh(".h5")
            )
            for name, task in tasks(MODELS[model], file).items():
                if name not in given.skip and (name != "harden" or clouds > 2):
                    rows[size, model, name] = measured(*task, given.commands_only)
                    print(size, model, name, rows[size, model, name], file=sys.stderr, flush=True)
    print(pd.DataFrame(rows).T.round(1).to_string())
