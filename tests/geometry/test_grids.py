import pytest
import torch
from scipy.ndimage import map_coordinates

from pointprobe import geometry
from pointprobe.geometry import grids


def test_a_splat_is_the_adjoint_of_scipys_spline():
    places, masses = 12 * torch.rand(1, 200, 3) - 3, torch.randn(1, 200)
    field = torch.randn(6, 6, 6)
    values = map_coordinates(field, places[0].T, order=3, prefilter=False, mode="grid-constant")
    expected = float(masses[0].numpy() @ values)
    assert (grids.splat(places, masses, 6) * field).sum() == pytest.approx(expected, abs=1e-4)


def test_the_kernels_match_the_plain_definition_inside_the_grid_and_far_outside():
    places = torch.cat([12 * torch.rand(2, 99, 3) - 3, torch.full((2, 1, 3), 1e30)], dim=1)
    inputs = places.requires_grad_(), torch.randn(2, 100, requires_grad=True)

    def results():
        density = grids.splat(*inputs, 6)
        return density, *torch.autograd.grad(density.sin().sum(), inputs)

    tuned = results()
    with geometry.plain_definitions():
        torch.testing.assert_close(tuned, results(), atol=1e-5, rtol=1e-4)


def test_a_convolution_is_a_linear_layer_on_the_windows():
    grid, layer = torch.randn(2, 4, 4, 4, 3), torch.nn.Linear(24, 5)
    found = grids.convolved(grid, layer.weight, layer.bias)
    torch.testing.assert_close(found, layer(grids.windows(grid)))
