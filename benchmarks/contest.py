"""What the search over settings and the table of transfer share."""

from contextlib import contextmanager
from functools import cache

import pandas as pd
import torch

import pointprobe as pp
from pointprobe.attacks.methods.guide import guide_views
from pointprobe.attacks.registry import parse_attack
from pointprobe.data.shapes import CLASS_NAMES
from pointprobe.pipeline.parts import as_spec
from pointprobe.user_code import parse_arguments

BUDGETS = ["l2=1.8", "linf=0.04"]
SEARCH_DEFENSES = ["none", "sor,k=50", "autoencoder"]


load_defense = cache(pp.load_defense)


@cache
def network(name):
    return as_spec(name).load()


def interleaved(source, split, count):
    """``count`` clouds, or all, of the attack set's classes: one of each, then the next ten."""
    data = pp.load_data(source, split, count, classes=CLASS_NAMES)
    turn = (data.labels[:, None] == data.labels).tril().sum(dim=1)
    return data.select(torch.argsort(turn * 1000 + data.labels).tolist())


def attack_named(text):
    """As on the command line; but ``guided-NAME`` is a baseline that has AdvPC+'s guide."""
    name, _, settings = text.partition(",")
    if not name.startswith("guided-"):
        return parse_attack(text)
    plus = pp.attacks.AdvPCPlus()

    class Guided(pp.attacks.ATTACKS[name.removeprefix("guided-")]):
        guide_weight: float = plus.guide_weight

        def helpers(self):
            return super().helpers() | {"guide": pp.load_model(plus.guide)}

        @contextmanager
        def views(self, task):
            view = pp.attacks.View(weight=self.guide_weight, loss=plus.view_loss, normalised=True)
            with super().views(task) as own, guide_views(plus.guide, task, view) as guided:
                total = sum(view.weight for view in own)
                yield [v._replace(weight=v.weight / total, normalised=True) for v in own] + guided

    return Guided(**parse_arguments(settings.split(",") if settings else []))


def ranked(trials):
    """The scores of the candidates that were tried on the most clouds, best first."""
    trials = pd.DataFrame(trials).set_index("candidate")
    totals = trials[SEARCH_DEFENSES].mul(trials["clouds"], axis=0).groupby("candidate").sum()
    clouds = trials["clouds"].groupby("candidate").sum()
    scores = totals.min(axis=1) / clouds
    return scores[clouds == clouds.max()].sort_values(ascending=False, kind="stable")
