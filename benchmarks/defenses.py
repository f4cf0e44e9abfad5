"""Each defence's time a cloud, and SOR beside the distance-matrix form and on a large cloud."""

import resource
from functools import partial

import torch
from timing import best_per_cloud, clouds, parser, seconds

import pointprobe as pp


def textbook_sor(points, k=2, alpha=1.1):
    squares = (points * points).sum(2, keepdim=True)
    distances = squares - 2 * points @ points.mT + squares.mT
    spacing = distances.topk(k + 1, largest=False).values[..., 1:].clamp(min=0).sqrt().mean(2)
    kept = spacing <= spacing.mean(1, keepdim=True) + alpha * spacing.std(1, keepdim=True)
    return [cloud[mask] for cloud, mask in zip(points, kept, strict=True)]


def peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def main():
    points, sor = clouds(parser(__doc__).parse_args().data, 32).points, pp.load_defense("sor")
    sor(points)
    for size in (10_000, 100_000):
        large = pp.load_data("shapes", limit=1, points=size).points
        elapsed = seconds(partial(sor, large))
        print(f"sor on {size:,} points: {elapsed:.2f} s, {peak_gigabytes():.2f} GB")
    print(f"{torch.get_num_threads()} threads; ms a cloud")
    slow = best_per_cloud(textbook_sor, points, [1, 4, 32], repeats=9)[0]
    fast = best_per_cloud(sor, points, [1, 32], repeats=9)[0]
    print(f"sor: textbook {1e3 * slow:.2f}, ours {1e3 * fast:.2f}   {slow / fast:.1f}×")
    for name in pp.defenses.DEFENSES:
        defense = pp.load_defense(name, **{"model": "dgcnn"} if name == "pointcvar" else {})
        print(f"{name:12} {1e3 * best_per_cloud(defense, points, [4], repeats=2)[0]:7.2f}")


if __name__ == "__main__":
    main()
