"""The generators, the critics and their losses."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import cdist

import pointprobe as pp
from pointprobe import geometry
from pointprobe.architectures.critics import Critic, PooledCritic, shadows
from pointprobe.architectures.mixture import ClassMixture
from pointprobe.architectures.tree import TreeLayer
from pointprobe.models.weights import build
from pointprobe.training.adversarial_gan import Goal, Opponent, PaperStage
from pointprobe.training.shape_losses import PATCHES, outlier_and_uniformity


@pytest.mark.parametrize(("private", "support"), [(False, 1), (True, 3)])
def test_a_tree_layer_is_the_formula_node_by_node(private, support):
    layer = TreeLayer([5, 6, 7, 4], parents=6, degree=2, private=private, support=support)
    layer.bias.data.normal_()
    tree = [torch.randn(2, count, width) for count, width in ((1, 5), (2, 6), (6, 7))]
    found = layer(tree)
    for parent, child in np.ndindex(6, 2):
        line = tree[0][:, 0], tree[1][:, parent // 3], tree[2][:, parent]
        branch = (layer.branch[parent] if private else layer.branch).view(2, 7, 7)[child]
        loop = torch.nn.Sequential(*layer.loop)(F.leaky_relu(line[2] @ branch.T, 0.2))
        expected = loop + sum(u(node) for u, node in zip(layer.ancestors, line, strict=True))
        torch.testing.assert_close(
            found[:, 2 * parent + child], expected + layer.bias.view(2, 4)[child]
        )


def test_the_papers_sizes():
    gan = build("advgcgan-paper", 3).eval()
    clouds = gan.sample(torch.tensor([0, 2]))
    assert clouds.shape == (2, 2048, 3)
    assert gan.generator.layers[-1].branch.shape == (32, 64 * 128, 128)
    assert gan(clouds[:, :50]).shape == (2, 3)
    assert gan.critic.gradient(clouds[:, :50]).requires_grad


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("cells", [0, 5])
def test_the_penalty_on_winning_points_is_the_one_on_all(dtype, cells):
    critic = PooledCritic((16, 24, 40), (8,), cells).to(dtype)
    points = torch.randn(5, 900, 3).to(dtype)

    def penalty_and_gradients(gradient):
        penalty = (gradient.flatten(1).norm(dim=1) - 1).square().mean()
        weights = [w for w in critic.parameters() if w.ndim == 2]
        return gradient, torch.autograd.grad(penalty, weights)

    found = penalty_and_gradients(critic.gradient(points))
    with geometry.plain_definitions():
        expected = penalty_and_gradients(Critic.gradient(critic, points))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


def test_the_outlier_and_uniformity_losses_use_true_neighbours_and_have_gradients():
    points = pp.load_data("shapes", limit=1, points=600).points.double().requires_grad_()
    distances = cdist(*[points[0].detach()] * 2)
    ranked, even, terms = np.sort(distances, axis=1), np.sqrt(np.pi / 600), []
    for share in PATCHES:
        for centre in geometry.farthest_points(points, 30)[0]:
            group = np.flatnonzero(distances[centre] ** 2 <= share)[: int(share * 600)]
            terms.append((100 * share) ** 2 * (ranked[group, 1].mean() - even) ** 2 / even)
    expected = (ranked[:, 20] ** 2).mean(), np.mean(terms)
    for loss, value in zip(outlier_and_uniformity(points), expected, strict=True):
        assert loss.item() == pytest.approx(value)
        assert torch.autograd.grad(loss.sum(), points, retain_graph=True)[0].any()


def test_a_fitted_mixture_draws_from_the_codes_of_its_class():
    labels, mixture = torch.arange(600) % 3 // 2, ClassMixture(2, 2)
    sides = torch.tensor([[-5.0, 0], [5, 0], [0, 9]]).repeat(200, 1)
    assert mixture(labels).std().item() == pytest.approx(1, abs=0.1)
    mixture.fit(sides + 0.1 * torch.randn(600, 2), labels)
    drawn = mixture(labels)
    assert (drawn[labels == 0, 0].abs() - 5).abs().max() < 1
    assert (drawn[labels == 0, 0] > 0).float().mean().item() == pytest.approx(0.5, abs=0.1)
    assert drawn[labels == 1].mean(dim=0).tolist() == pytest.approx([0, 9], abs=0.1)


def test_shadows_are_sums_of_tents_on_each_pair_of_axes():
    points = 1.9 * torch.rand(2, 50, 3) - 0.95
    tents = (1 - 2 * (points[..., None] - torch.linspace(-1, 1, 5)).abs()).relu()
    views = [tents[:, :, axis].mT @ tents[:, :, axis - 1] for axis in range(3)]
    expected = (torch.stack(views, dim=1).flatten(1) * 25 / 4 / 50).log1p()
    torch.testing.assert_close(shadows(points, 5), expected)


@pytest.mark.parametrize(("target", "logit"), [(None, (2 + 4) / 2), (2, (1 + 4 + 0) / 3)])
def test_the_papers_adversarial_loss(target, logit, monkeypatch):
    logits = torch.tensor([[5.0, 2, 1], [6, 3, 4], [1, 9, 0]])
    monkeypatch.setattr(Opponent, "logits", lambda *_: logits)
    goal = Goal(Opponent(None, 0, target), 0, None)
    loss = PaperStage().attack_loss(None, None, None, None, goal)
    assert loss.item() == pytest.approx(-0.05 * logit)
