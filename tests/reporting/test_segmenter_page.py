"""The viewer of a segmenter's report, in Chromium."""

import base64
import io

import matplotlib.image
import torch

import pointprobe as pp

NAMES = ("low", "<img src=x onerror=\"document.title='owned'\">")


def test_points_are_coloured_by_label_and_by_error(browser, tmp_path):
    def by_height(points):
        return points[..., 2:] * torch.tensor([-1.0, 1])

    def has_red(view):
        address = browser(f'document.querySelectorAll("canvas")[{view}].toDataURL()')
        pixels = matplotlib.image.imread(io.BytesIO(base64.b64decode(address.partition(",")[2])))
        return ((255 * pixels[..., :3]).round() == (0xDE, 0x40, 0x26)).all(axis=2).any()

    def key():
        return browser('[...document.getElementById("key").children].map((e) => e.textContent)')

    points = torch.rand(1, 50, 3) - 0.5
    data = pp.Dataset(points, point_labels=points[..., 2] > 0, point_class_names=NAMES)
    report = pp.evaluate(by_height, data, attacks=["fgsm"], budgets=["linf=0.2"])
    (tmp_path / "report.html").write_text(report.html(), "utf-8")
    browser.open(tmp_path / "report.html")
    assert set(key()) == {f"● {name}" for name in NAMES}
    assert browser("document.title").startswith("pointprobe")
    browser(
        """{ const list = document.getElementById("paint"); list.value = "error";
        list.dispatchEvent(new Event("change")); }"""
    )
    assert key() == ["● right", "● wrong"]
    assert [has_red(view) for view in range(3)] == [False, False, True]
