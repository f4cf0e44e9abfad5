"""The networks as the field writes them: the baseline for timings, and the twin for tests.

Channels-first 1×1 convolutions, batch-norm layers, and every edge or group tensor materialised.
Each function runs the layers of one of our networks, so both forms have the same weights.
"""

import torch
import torch.nn.functional as F
from torch import nn

from pointprobe.architectures.punet import OFFSET_UNIT, SCALES
from pointprobe.architectures.robust import CELLS, SPACING


def _squared_distances(a, b):
    return (a * a).sum(2, keepdim=True) - 2 * a @ b.mT + (b * b).sum(2)[:, None]


def _take(x, index):
    return x[torch.arange(len(x), device=x.device).view(-1, *[1] * (index.ndim - 1)), index]


def _head(net, x, dropout):
    x = F.dropout(F.relu(net.bn1(net.fc1(x))), dropout, net.training)
    return net.fc3(F.dropout(F.relu(net.bn2(net.fc2(x))), dropout, net.training))


def _t_net(net, x):
    for conv, norm in ((net.conv1, net.bn1), (net.conv2, net.bn2), (net.conv3, net.bn3)):
        x = F.relu(norm(conv(x)))
    x = F.relu(net.bn5(net.fc2(F.relu(net.bn4(net.fc1(x.max(2).values))))))
    return net.fc3(x).view(-1, net.size, net.size) + torch.eye(net.size, device=x.device)


def pointnet(net, points):
    feat = net.feat
    x = F.relu(feat.bn1(feat.conv1((points @ _t_net(feat.stn, points.mT)).mT)))
    x = (x.mT @ _t_net(feat.fstn, x)).mT
    x = feat.bn3(feat.conv3(F.relu(feat.bn2(feat.conv2(x)))))
    return _head(net, x.max(2).values, 0.3)


def _edges(x, graph_of, k):
    """[B, 2C, N, k] from rows [B, N, C]."""
    with torch.no_grad():
        index = _squared_distances(graph_of, graph_of).topk(k, largest=False).indices
    others = _take(x, index)
    centres = x[:, :, None].expand_as(others)
    return torch.cat([others - centres, centres], dim=3).permute(0, 3, 1, 2)


def dgcnn(net, points):
    x, outputs = points.mT, []
    for block in (net.conv1, net.conv2, net.conv3, net.conv4):
        rows = x.mT.contiguous()
        x = F.leaky_relu(block(_edges(rows, rows, net.k)), 0.2).max(3).values
        outputs.append(x)
    x = F.leaky_relu(net.conv5(torch.cat(outputs, dim=1)), 0.2)
    return _leaky_head(net, torch.cat([x.max(2).values, x.mean(2)], dim=1))


def _leaky_head(net, x):
    x = F.dropout(F.leaky_relu(net.bn6(net.linear1(x)), 0.2), 0.5, net.training)
    x = F.dropout(F.leaky_relu(net.bn7(net.linear2(x)), 0.2), 0.5, net.training)
    return net.linear3(x)


def _shared(block, rows):
    return F.relu(block(rows.flatten(0, -2))).unflatten(0, rows.shape[:-1])


def ldgcnn(net, points):
    latest = linked = points
    for block in net.edges:
        latest = _shared(block, _edges(linked, latest, net.k).permute(0, 2, 3, 1)).max(2).values
        linked = torch.cat([linked, latest], dim=2)
    x = _shared(net.embedding, linked).max(1).values
    return net.head[2](_shared(net.head[1], _shared(net.head[0], x)))


@torch.no_grad()
def _farthest(points, count):
    gaps, chosen = torch.full_like(points[..., 0], 1e10), [points.new_zeros(len(points), dtype=int)]
    for _ in range(count - 1):
        gaps = gaps.minimum((points - _take(points, chosen[-1])[:, None]).square().sum(2))
        chosen.append(gaps.argmax(1))
    return torch.stack(chosen, dim=1)


@torch.no_grad()
def _ball(points, centres, scale):
    size = points.shape[1]
    index = torch.arange(size, device=points.device).repeat(*centres.shape[:2], 1)
    index[_squared_distances(centres, points) > scale.radius**2] = size
    index = index.sort(2).values[..., : scale.neighbours]
    return torch.where(index == size, index[..., :1], index)


def _group_mlp(convs, norms, groups):
    x = groups.permute(0, 3, 2, 1)
    for conv, norm in zip(convs, norms, strict=True):
        x = F.relu(norm(conv(x)))
    return x.max(2).values.mT


def _set_abstraction(level, points, features, count):
    centres = _take(points, _farthest(points, count))

    def grouped(scale):
        index = _ball(points, centres, scale)
        return [_take(points, index) - centres[:, :, None], _take(features, index)]

    if hasattr(level, "scale"):
        groups = torch.cat(grouped(level.scale), dim=3)
        return centres, _group_mlp(level.mlp_convs, level.mlp_bns, groups)
    scales = zip(level.scales, level.conv_blocks, level.bn_blocks, strict=True)
    outputs = [_group_mlp(c, n, torch.cat(grouped(s)[::-1], dim=3)) for s, c, n in scales]
    return centres, torch.cat(outputs, dim=2)


def pointnet2(net, points):
    points, features = _set_abstraction(net.sa1, points, points[..., :0], 512)
    points, features = _set_abstraction(net.sa2, points, features, 128)
    whole = torch.cat([points, features], dim=2)[:, None]
    return _head(net, _group_mlp(net.sa3.mlp_convs, net.sa3.mlp_bns, whole)[:, 0], 0.4)


def _propagation(level, points, centres, skipped, features):
    squares = (points[:, :, None] - centres[:, None]).square().sum(dim=3)
    squares, index = (found[..., :3] for found in squares.sort(dim=2))
    weights = 1 / (squares + 1e-8)
    weights = weights / weights.sum(dim=2, keepdim=True)
    x = torch.cat([skipped, (_take(features, index) * weights[..., None]).sum(dim=2)], dim=2).mT
    for conv, norm in zip(level.mlp_convs, level.mlp_bns, strict=True):
        x = norm(conv(x)).relu()
    return x.mT


def pointnet2_segmenter(net, points):
    fine, fine_features = _set_abstraction(net.sa1, points, points, 512)
    coarse, coarse_features = _set_abstraction(net.sa2, fine, fine_features, 128)
    whole = torch.cat([coarse, coarse_features], dim=2)[:, None]
    x = _group_mlp(net.sa3.mlp_convs, net.sa3.mlp_bns, whole)
    x = _propagation(net.fp3, coarse, coarse[:, :1], coarse_features, x)
    x = _propagation(net.fp2, fine, coarse, fine_features, x)
    x = _propagation(net.fp1, points, fine, torch.cat([points, points], dim=2), x)
    return net.conv2(net.bn1(net.conv1(x.mT)).relu()).mT


def _neighbour_embedding(level, points, x, count):
    """From [B, C, N] to [B, 2C, count]. The usual sampler never picks a point at the origin."""
    is_real = points.square().sum(2, keepdim=True) > 1e-3
    chosen = _farthest(torch.where(is_real, points, points[:, :1]), count)
    centres, own = _take(points, chosen), _take(x.mT, chosen)[:, :, None]
    others = _take(x.mT, _squared_distances(centres, points).topk(32, largest=False).indices)
    x = torch.cat([others - own, own.expand_as(others)], dim=3).flatten(0, 1).mT
    return centres, _two_layers(level, x).max(2).values.unflatten(0, chosen.shape).mT


def _two_layers(net, x):
    return F.relu(net.bn2(net.conv2(F.relu(net.bn1(net.conv1(x))))))


def pct(net, points):
    points, x = _neighbour_embedding(net.gather_local_0, points, _two_layers(net, points.mT), 512)
    _, embedded = _neighbour_embedding(net.gather_local_1, points, x, 256)
    x, outputs = _two_layers(net.pt_last, embedded), []
    for block in (net.pt_last.sa1, net.pt_last.sa2, net.pt_last.sa3, net.pt_last.sa4):
        weights = (block.q_conv(x).mT @ block.k_conv(x)).softmax(2)
        attended = block.v_conv(x) @ (weights / (1e-9 + weights.sum(1, keepdim=True)))
        x = x + F.relu(block.after_norm(block.trans_conv(x - attended)))
        outputs.append(x)
    x = F.leaky_relu(net.conv_fuse(torch.cat([*outputs, embedded], dim=1)), 0.2)
    return _leaky_head(net, x.max(2).values)


def autoencoder(net, points, extra_code=()):
    x = points.mT
    for linear, norm in net.encoder:
        x = F.relu(norm(F.conv1d(x, linear.weight[:, :, None])))
    first, second, last = net.decoder
    code = torch.cat([x.max(2).values, *extra_code], dim=1)
    return last(F.relu(second(F.relu(first(code))))).view(len(points), -1, 3)


def boxed_autoencoder(net, points):
    low, high = points.min(1, True).values, points.max(1, True).values
    middle, sides = (low + high) / 2, high - low + 0.04
    return autoencoder(net, 2 * (points - middle) / sides, [1.5 * sides[:, 0]]) * sides + middle


def _relu_stack(layers, x):
    for layer in layers:
        x = F.relu(layer(x))
    return x


def punet(net, points):
    members, features, joined = points, points[..., :0], [points]
    for depth, (level, scale) in enumerate(zip(net.levels, SCALES, strict=True)):
        centres = _take(members, _farthest(members, -(-members.shape[1] // 2))) if depth else points
        index = _ball(members, centres, scale)
        offsets = (_take(members, index) - centres[:, :, None]) / scale.radius
        groups = torch.cat([offsets, _take(features, index)], dim=3)
        members, features = centres, _relu_stack(level, groups).max(2).values
        seen = features
        if depth:
            gaps, index = (points[:, :, None] - centres[:, None]).square().sum(3).topk(3, 2, False)
            weights = F.normalize(1 / (gaps + 1e-6), p=1, dim=2)
            seen = (_take(features, index) * weights[..., None]).sum(2)
            seen = _relu_stack(net.narrowings[depth - 1], seen)
        joined.append(seen)
    x, (hidden, last) = torch.cat(joined, dim=2), net.output
    offsets = [last(_relu_stack([*branch, hidden], x)) for branch in net.branches]
    return torch.cat([points + OFFSET_UNIT * offset for offset in offsets], dim=1)


def _spline(gaps):
    near, far = 2 / 3 - gaps**2 + gaps**3 / 2, (2 - gaps).clamp(min=0) ** 3 / 6
    return torch.where(gaps < 1, near, far)


def _convolution(layer, x, stride=1):
    """With ``stride`` 2, the layer's inputs are blocks of 2 × 2 × 2 cells."""
    weight = layer.linear.weight
    weight = weight.view(len(weight), 2, 2, 2, stride, stride, stride, -1)
    weight = weight.permute(0, 7, 1, 4, 2, 5, 3, 6).reshape(len(weight), -1, *[2 * stride] * 3)
    return F.silu(F.conv3d(x, weight, layer.linear.bias, stride))


def robust(net, points):
    centres = (torch.arange(CELLS).to(points) - (CELLS - 1) / 2) * SPACING
    x, y, z = _spline((points[..., None] - centres).abs() / SPACING).unbind(2)
    density = torch.einsum("bni,bnj,bnk->bijk", x, y, z) * 1024 / points.shape[1]
    x = torch.stack([2 * density / (density + 1.5), 6 * density / (density + 18)], dim=1)
    x = _convolution(net.coarse, _convolution(net.fine, x, 2), 2)
    x = _convolution(net.whole, _convolution(net.parts, x))
    return net.output(x.flatten(1))


FORMS = {
    "pointnet": pointnet,
    "pointnet2-ssg": pointnet2,
    "pointnet2-msg": pointnet2,
    "pointnet2-seg": pointnet2_segmenter,
    "dgcnn": dgcnn,
    "ldgcnn": ldgcnn,
    "pct": pct,
    "robust": robust,
    "autoencoder": autoencoder,
    "autoencoder-defense": boxed_autoencoder,
    "pu-net": punet,
}


class Textbook(nn.Module):
    def __init__(self, architecture, network):
        super().__init__()
        self.form, self.network = FORMS[architecture], network

    def forward(self, points):
        return self.form(self.network, points)
