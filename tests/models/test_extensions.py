"""What is served for a compiled extension agrees with a loop that follows its description."""

import copy
import sys
from importlib.util import find_spec

import pytest
import torch
from torch.testing import assert_close

import pointprobe as pp
from pointprobe.user_code.extensions import NAMES, chamfer, knn_cuda, torch_scatter
from pointprobe.user_code.extensions.pointnet2_ops import _ext, pointnet2_modules, pointnet2_utils
from pointprobe.user_code.extensions.pytorch3d import loss, ops

without_originals = pytest.mark.skipif(
    any(map(find_spec, NAMES)), reason="an original extension is installed"
)


@pytest.fixture(params=["kernels", "plain"])
def clouds(request):
    points, queries = torch.rand(2, 30, 3) - 0.5, torch.rand(2, 7, 3) - 0.5
    if request.param == "kernels":
        yield points, queries
    else:
        with pp.geometry.plain_definitions():
            yield points, queries


def squared(a, b):
    return (a[..., :, None, :] - b[..., None, :, :]).square().sum(-1)


def naive_sample(cloud, count, allowed):
    chosen = [0]
    while len(chosen) < count:
        gaps = squared(cloud, cloud[chosen]).amin(1)
        chosen.append(max(allowed, key=lambda index: gaps[index], default=0))
    return chosen


def naive_ball(cloud, centre, radius, count):
    return [i for i, point in enumerate(cloud) if (point - centre).norm() < radius][:count]


@pytest.mark.parametrize("count", [1, 12, 35])
def test_sampling_passes_over_points_at_the_origin(clouds, count):
    points = clouds[0] + 2
    points[0, [3, 9]] = torch.tensor([[0.01, 0, 0], [0, -0.03, 0]])
    points[1, 0] = 0
    found = pointnet2_utils.furthest_point_sample(points, count)
    real = [[i for i in range(30) if i not in skipped] for skipped in ((3, 9), (0,))]
    assert found.dtype == torch.int32
    assert found.tolist() == [naive_sample(points[b], count, real[b]) for b in range(2)]


@pytest.mark.parametrize(("radius", "count"), [(0.15, 4), (0.5, 4), (0.5, 40)])
def test_balls_are_padded_as_each_library_does(clouds, radius, count):
    points, centres = clouds
    repeated = pointnet2_utils.ball_query(radius, count, points, centres)
    marked = ops.ball_query(centres, points, K=count, radius=radius)
    for b in range(2):
        for s, centre in enumerate(centres[b]):
            hits = naive_ball(points[b], centre, radius, count)
            free = count - len(hits)
            assert repeated[b, s].tolist() == hits + (hits[:1] or [0]) * free
            assert marked.idx[b, s].tolist() == hits + [-1] * free
            assert_close(marked.knn[b, s], torch.cat([points[b, hits], torch.zeros(free, 3)]))
            gaps = squared(points[b, hits], centre[None])[:, 0]
            assert_close(marked.dists[b, s], torch.cat([gaps, torch.zeros(free)]))


def test_the_balls_boundary_is_outside(clouds):
    points = torch.tensor([[[0.5, 0, 0], [0.49999997, 0, 0], [0, 0.1, 0]]])
    assert pointnet2_utils.ball_query(0.5, 3, points, torch.zeros(1, 1, 3)).tolist() == [
        [[1, 2, 1]]
    ]


def test_nearest_neighbours_in_each_convention(clouds):
    points, queries = clouds
    gaps, index = squared(queries, points).topk(3, largest=False)
    assert_close(pointnet2_utils.three_nn(queries, points), (gaps.sqrt(), index.int()))
    assert_close(_ext.three_nn(queries, points), (gaps, index.int()))
    assert_close(knn_cuda.KNN(3, transpose_mode=True)(points, queries), (gaps.sqrt(), index))
    assert_close(knn_cuda.KNN(3)(points.mT, queries.mT), (gaps.sqrt().mT, index.mT))
    neighbours = torch.stack([points[b][index[b]] for b in range(2)])
    assert_close(
        tuple(ops.knn_points(queries, points, K=3, return_nn=True)), (gaps, index, neighbours)
    )
    manhattan = (queries[:, :, None] - points[:, None]).abs().sum(3).topk(3, largest=False)
    assert_close(ops.knn_points(queries, points, K=3, norm=1)[:2], tuple(manhattan))


def test_pytorch3d_keeps_to_lengths(clouds):
    points, queries = clouds
    lengths = torch.tensor([30, 2])
    found = ops.knn_points(queries, points, torch.tensor([7, 5]), lengths, K=3, return_nn=True)
    gaps, index = squared(queries[1, :5], points[1, :2]).sort()
    assert_close((found.dists[1, :5, :2], found.idx[1, :5, :2]), (gaps, index))
    assert not (found.dists[1, 5:].any() or found.idx[1, :, 2].any() or found.knn[1, :, 2].any())
    chosen, index = ops.sample_farthest_points(points, lengths, K=4)
    assert index.tolist() == [naive_sample(points[0], 4, range(30)), [0, 1, -1, -1]]
    assert_close(chosen[1], torch.cat([points[1, :2], torch.zeros(2, 3)]))


def test_gathering_and_its_gradients():
    features = torch.rand(2, 4, 9, requires_grad=True)
    index, weight = torch.randint(9, (2, 5, 3)).int(), torch.rand(2, 5, 3)
    grouped = torch.stack([features[b][:, index[b]] for b in range(2)])
    blended = torch.einsum("bcsk,bsk->bcs", grouped, weight)
    assert_close(pointnet2_utils.grouping_operation(features, index), grouped)
    assert_close(pointnet2_utils.gather_operation(features, index[..., 0]), grouped[..., 0])
    assert_close(pointnet2_utils.three_interpolate(features, index, weight), blended)
    (expected,) = torch.autograd.grad(blended, features, upstream := torch.rand(2, 4, 5))
    assert_close(_ext.three_interpolate_grad(upstream, index, weight, 9), expected)


def test_set_abstraction_and_feature_propagation(clouds):
    points, features = clouds[0][:1] + 1, torch.rand(1, 2, 30)
    layer = pointnet2_modules.PointnetSAModule([2, 6], npoint=4, radius=0.4, nsample=5).eval()
    assert layer.state_dict()["mlps.0.0.weight"].shape == (6, 5, 1, 1)
    assert "mlps.0.1.running_mean" in layer.state_dict()
    centres, pooled = layer(points, features)
    assert_close(centres[0], points[0, naive_sample(points[0], 4, range(30))])
    for s, centre in enumerate(centres[0]):
        hits = naive_ball(points[0], centre, 0.4, 5)
        group = torch.cat([(points[0, hits] - centre).T, features[0, :, hits]])
        assert_close(pooled[0, :, s], layer.mlps[0](group[None, :, None]).amax(3).flatten())

    everything = pointnet2_modules.PointnetSAModule([2, 6], bn=False)
    inputs = torch.cat([points.mT, features], 1)[:, :, None]
    assert_close(everything(points, features), (None, everything.mlps[0](inputs).amax(3)))

    known = torch.tensor([[[1.0, 0, 0], [0, 2, 0], [0, 0, 4], [9, 9, 9]]])
    carry = pointnet2_modules.PointnetFPModule([1])
    carried = carry(torch.zeros(1, 1, 3), known, None, torch.tensor([[[7.0, 14, 28, 99]]]))
    assert carried.item() == pytest.approx(21 / (1 + 1 / 2 + 1 / 4))


def test_scatter():
    src = torch.tensor([[1.0, -2], [3, -2], [5, -6]], requires_grad=True)
    index = torch.tensor([0, 0, 2])
    for reduce, expected in {
        "sum": [[4, -4], [0, 0], [5, -6]],
        "mean": [[2, -2], [0, 0], [5, -6]],
        "mul": [[3, 4], [1, 1], [5, -6]],
        "max": [[3, -2], [0, 0], [5, -6]],
        "min": [[1, -2], [0, 0], [5, -6]],
    }.items():
        assert torch_scatter.scatter(src, index, 0, reduce=reduce).tolist() == expected
        assert torch_scatter.scatter(src.T, index, reduce=reduce).T.tolist() == expected
    values, places = torch_scatter.scatter_max(src, index, dim=0, dim_size=4)
    assert places.tolist() == [[1, 0], [3, 3], [2, 2], [3, 3]]
    assert torch.autograd.grad(values.sum(), src)[0].tolist() == [[0, 1], [1, 0], [1, 1]]
    out = torch.full((3, 2), 2.0)
    torch_scatter.scatter_max(src, index, 0, out)
    assert out.tolist() == [[3, 2], [2, 2], [5, 2]]


def test_chamfer(clouds):
    first, second = (cloud.requires_grad_() for cloud in clouds)
    ahead, back = squared(first, second).amin(2), squared(first, second).amin(1)
    *gaps, forth_index, back_index = chamfer.forward(first, second)
    assert_close(gaps, [ahead, back])
    assert_close(loss.chamfer_distance(first, second)[0], ahead.mean() + back.mean())
    upstream = torch.rand(2, 30), torch.rand(2, 7)
    assert_close(
        chamfer.backward(first, second, forth_index, back_index, *upstream),
        torch.autograd.grad((ahead, back), (first, second), upstream),
    )


LINE = torch.tensor([[[1.0, 0, 0], [2, 1, 0], [5, 2, 3]]])


@without_originals
@pytest.mark.parametrize(
    ("importing", "farthest", "name"),
    [
        ("from pointnet2_ops import pointnet2_utils as u", "u.furthest_point_sample(x, 2)", 0),
        ("import pointnet2_ops.pointnet2_utils as u", "u.furthest_point_sample(x, 2)", 0),
        ("import pointnet2_ops._ext as u", "u.furthest_point_sampling(x, 2)", 0),
        ("import pytorch3d.ops", "pytorch3d.ops.sample_farthest_points(x, K=2)[1]", 2),
        ("from knn_cuda import *", "KNN(64, True)(x, x)[1][:, 0]", 1),
        ("", "__import__('knn_cuda').KNN(64, True)(x, x)[1][:, 0]", 1),
    ],
)
def test_a_project_is_served_and_nobody_else(importing, farthest, name, repository):
    code = f"{importing}\ndef net(x):\n    return x[range(len(x)), {farthest}[:, -1]]"
    folder = repository({"net.py": code})
    model = copy.deepcopy(pp.load_model(f"{folder}/net.py:net"))
    assert model.notes == (f"runs on pointprobe's own version of {NAMES[name]}",)
    points = LINE.clone().requires_grad_()
    assert model(points).tolist() == [[5, 2, 3]]
    assert torch.autograd.grad(model(points).sum(), points)[0].sum(2).tolist() == [[0, 0, 3]]
    assert not set(NAMES) & set(sys.modules) and not any(map(find_spec, NAMES))


@without_originals
def test_a_projects_own_module_wins_unless_it_has_to_be_compiled(repository):
    folder = repository(
        {
            "chamfer.py": "SCALE = 3",
            "pointnet2_ops/__init__.py": "raise OSError('no compiler')",
            "pointnet2_ops/src/sampling.cu": "",
            "net.py": "import chamfer, pointnet2_ops._version\n"
            "f = lambda x: chamfer.SCALE * x[:, 0]",
        }
    )
    model = pp.load_model(f"{folder}/net.py:f")
    assert model(LINE).tolist() == [[3, 0, 0]]
    assert model.notes == ("runs on pointprobe's own version of pointnet2_ops",)


@without_originals
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import absent_helper", "needs absent_helper, .*: pip install absent_helper$"),
        ("def net(x):\n    import absent_helper", "pip install absent_helper$"),
        ("import pointops_cuda", "pointops_cuda, a compiled extension"),
        ("from pytorch3d.ops import cubify", "does not serve pytorch3d.ops.cubify"),
        ("import pytorch3d.renderer", "does not serve pytorch3d.renderer"),
    ],
)
def test_what_is_missing_is_named(code, message, repository):
    with pytest.raises(pp.InputError, match=message):
        pp.load_model(f"{repository({'net.py': code})}/net.py:net")
