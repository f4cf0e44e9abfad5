"""A classifier that is not ours, and so small that the time measured is pointprobe's own."""

from torch import nn


class Small(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.head = nn.Linear(3, 16), nn.Linear(16, 40)

    def forward(self, points):
        return self.head(self.shared(points).amax(dim=1))
