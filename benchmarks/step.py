"""One float32 gradient step (logits, and the gradient of the points), beside the textbook form."""

from functools import partial

import torch
from textbook import Textbook
from timing import best_per_cloud, clouds, gradient_step, parser

import pointprobe as pp


def main():
    options = parser(__doc__).parse_args()
    points = clouds(options.data, 32).points
    points = points[torch.randperm(32, generator=torch.Generator().manual_seed(0))]
    print(f"{torch.get_num_threads()} threads; ms a cloud (best batch size)")
    for name in options.models:
        model = pp.load_model(name)
        textbook = partial(gradient_step, Textbook(name, model))
        slow, slow_batch = best_per_cloud(textbook, points, [1, 2, 4], repeats=3)
        fast, fast_batch = best_per_cloud(partial(gradient_step, model), points, [8, 32])
        alone, _ = best_per_cloud(partial(gradient_step, model), points, [1], repeats=9)
        print(
            f"{name:14} textbook {1e3 * slow:6.1f} ({slow_batch})   ours {1e3 * fast:5.2f} "
            f"({fast_batch})   {slow / fast:4.1f}×   ours on one cloud {1e3 * alone:5.2f}"
        )


if __name__ == "__main__":
    main()
