"""One training step (both passes, 16 clouds of 1,024 points), beside the textbook form."""

import torch
import torch.nn.functional as F
from textbook import Textbook
from timing import clouds, parser, race

from pointprobe import geometry
from pointprobe.models.weights import build


def step(model, data, low_precision=False):
    def job():
        with geometry.low_precision(low_precision):
            model.zero_grad()
            F.cross_entropy(model(data.points), data.labels).backward()

    return job


def main():
    options = parser(__doc__).parse_args()
    data = clouds(options.data, 16)
    print(f"{torch.get_num_threads()} threads; ms a cloud")
    for name in options.models:
        network = build(name, 40)
        jobs = {
            "textbook": step(Textbook(name, network), data),
            "float32": step(network, data),
            "16 bits": step(network, data, low_precision=True),
        }
        times = race(jobs, repeats=2)
        cells = [
            f"{k} {1e3 * t / len(data):6.1f} ({times['textbook'] / t:4.1f}×)"
            for k, t in times.items()
        ]
        print(f"{name:14}", "   ".join(cells))


if __name__ == "__main__":
    main()
