"""What is particular to PCT. `test_networks.py` has what it shares with the other networks."""

import copy

import torch
from textbook import Textbook

import pointprobe as pp
from pointprobe.architectures.layers import Layer, edge_mlp, shared
from pointprobe.models.weights import build
from pointprobe.training.recipes import RECIPES


def test_it_has_the_parameters_of_the_published_checkpoints():
    """The counts are those of the class Pct in Strawberry-Eat-Mango/PCT_Pytorch."""
    network = build("pct", 40)
    state = network.state_dict()
    assert (len(state), sum(weight.numel() for weight in network.parameters())) == (113, 2_876_136)
    assert state["gather_local_1.conv1.weight"].shape == (256, 256, 1)
    assert state["pt_last.sa4.q_conv.weight"].shape == (64, 256, 1)
    assert state["conv_fuse.0.weight"].shape == (1024, 1280, 1)


def test_a_point_at_the_origin_is_never_a_centre():
    network, centres = build("pct", 7).eval(), []
    network.gather_local_0.register_forward_pre_hook(lambda _, given: centres.append(given[1]))
    sphere = torch.nn.functional.normalize(torch.randn(1, 600, 3), dim=2)
    for radius in (0.03, 0.04):
        sphere[0, 5] = torch.tensor([radius, 0, 0])
        network(sphere)
    assert [5 in chosen for chosen in centres] == [False, True]


def test_a_hook_on_any_layer_fires_and_changes_no_result():
    network, fired = build("pct", 7).eval().requires_grad_(False), set()
    points = pp.load_data("shapes", limit=1, points=520).points
    expected = Textbook("pct", network)(points)
    for layer in network.modules():
        layer.register_forward_hook(lambda layer, *_: fired.add(layer))
    torch.testing.assert_close(network(points), expected)
    assert fired == set(network.modules())


def test_its_layers_train_as_the_modules_themselves_would():
    """With fewer edges than the sample holds, one from each centre, the statistics are exact."""
    ours = build("pct", 7).double()
    theirs, points = copy.deepcopy(ours), torch.randn(3, 40, 3, dtype=torch.float64)
    centres, neighbours = torch.randint(40, (3, 9)), torch.randint(40, (3, 9, 1))

    level = ours.gather_local_0
    layers = [Layer(level.conv1, level.bn1), Layer(level.conv2, level.bn2)]
    found = edge_mlp(shared(points, Layer(ours.conv1, ours.bn1)), centres, neighbours, layers)

    level, x = theirs.gather_local_0, theirs.bn1(theirs.conv1(points.mT)).relu()
    own, other = (x.take_along_dim(index.view(3, 1, 9), 2) for index in (centres, neighbours))
    hidden = level.bn1(level.conv1(torch.cat([other - own, own], dim=1))).relu()
    expected = level.bn2(level.conv2(hidden)).mT

    torch.testing.assert_close(found, expected)
    for result in (found, expected):
        result.sin().sum().backward()
    torch.testing.assert_close(ours.conv1.weight.grad, theirs.conv1.weight.grad)


def test_its_recipe_trains_every_weight_once_and_the_keys_slowly():
    network = build("pct", 7)
    shares = [
        (id(weight), group.get("share", 1))
        for optimiser in RECIPES["pct"].optimisers(network)
        for group in optimiser.param_groups
        for weight in group["params"]
    ]
    assert sorted(shares) == sorted(
        (id(weight), 0.1 if "q_conv" in name or "k_conv" in name else 1)
        for name, weight in network.named_parameters()
    )
