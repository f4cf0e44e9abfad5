"""A program written from the manual of 0.3.0 runs unchanged."""

import torch.nn.functional as F

import pointprobe as pp


class Fgsm(pp.attacks.Attack):
    share: float = 1.0

    def propose(self, task, budget):
        points = task.points.requires_grad_()
        F.cross_entropy(task.logits(points), task.labels).backward()
        return points + self.share * budget.epsilon * points.grad.sign()


class DropOne(pp.attacks.Attack):
    budget_kinds = (pp.Points,)

    def propose(self, task, budget):
        assert task.targets is None
        assert task.gradient(task.points).shape == task.points.shape
        assert (task.shortfall(task.points) > 0).all()
        return [
            cloud[task.random(row).permutation(len(cloud))[1:]]
            for row, cloud in enumerate(task.points)
        ]


def rounded(points):
    return points.numpy().round(2)


rounded.gradient = "nearest"


def test_own_attacks_and_an_own_defence():
    model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=2)
    budgets = [pp.Linf(0.04), pp.Points(1)]
    report = pp.evaluate(
        model, data, attacks=[Fgsm(share=0.5), DropOne()], budgets=budgets, defenses=[rounded]
    )
    moved = report.sets["Fgsm,share=0.5", "linf=0.04", "rounded", "pointnet", 0]
    assert abs((moved.points - data.points).abs().max() - 0.02) < 1e-6
    assert report.summary["mean_changed_points"].tolist()[2] == 1
    assert len(report.worst_case) == 4
    small, large = pp.attacks.AdvPC(gamma=0.25, steps=5).sweep(
        model, data.points, data.labels, budgets=[pp.L2(0.5), pp.L2(2)]
    )
    assert small.distances["l2"].max() <= 0.5 and large.success.shape == large.predictions.shape
