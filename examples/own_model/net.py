"""A classifier that knows nothing of pointprobe: channels first, y up, and a tuple for output."""

import torch.nn.functional as F
from torch import nn


class SmallNet(nn.Module):
    def __init__(self, num_classes, width=128):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv1d(3, 32, 1),
            nn.BatchNorm1d(32),
            nn.ReLU(),
            nn.Conv1d(32, width, 1),
            nn.BatchNorm1d(width),
            nn.ReLU(),
        )
        self.classifier = nn.Sequential(nn.Dropout(0.2), nn.Linear(width, num_classes))

    def forward(self, xyz):
        features = self.encoder(xyz).max(dim=2).values
        return F.log_softmax(self.classifier(features), dim=1), features
