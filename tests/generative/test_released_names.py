"""What 0.5.0 called "advgcgan" opens as "advgcgan-plus"."""

import json

import pytest
import torch

import pointprobe as pp
from pointprobe.models.weights import BUNDLED, read_metadata


def test_released_weights_open_under_the_new_name():
    path = BUNDLED / "advgcgan-plus.safetensors"
    assert json.loads(read_metadata(path)["card"])["architecture"] == "advgcgan"
    card = pp.load_model(path).card
    assert card.architecture == "advgcgan-plus" and "train advgcgan " not in card.command


def test_a_released_checkpoint_resumes_under_the_new_name(tmp_path):
    data, out = pp.load_data("shapes", "train", 2, points=32), tmp_path / "a.safetensors"

    def stop(done, total, line):
        if line:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pp.train("advgcgan-plus", data, out, epochs=2, progress=stop)
    saved = torch.load(out.with_suffix(".checkpoint"), weights_only=True)
    saved["settings"]["command"] = saved["settings"]["command"].replace("-plus", "")
    torch.save(saved, out.with_suffix(".checkpoint"))

    with pytest.raises(pp.InputError, match="resumes with `pointprobe train advgcgan-plus`"):
        pp.train("advgcgan", data, out, epochs=2)
    steps = []
    pp.train("advgcgan-plus", data, out, epochs=2, progress=lambda done, *_: steps.append(done))
    assert set(steps) == {2}
