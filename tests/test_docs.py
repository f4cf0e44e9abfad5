"""Every `python` and `sh` block of a page runs, in order, beside a copy of the example project."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import pointprobe as pp

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(python|py|sh|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_code_runs(page, command, tmp_path, monkeypatch, no_page):
    shutil.copytree(ROOT / "examples" / "own_model", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": __name__}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, namespace)
            continue
        if language in ("py", "toml"):  # A file, which its first line names.
            Path(code.splitlines()[0].lstrip("# ")).write_text(code)
            continue
        for program, *arguments in map(shlex.split, code.replace("\\\n", "").splitlines()):
            if program == "python":
                runpy.run_path(*arguments, run_name="__main__")
            else:
                status, _, errors = command(*arguments)
                assert (program, status) == ("pointprobe", 0), errors

    if page.name == "own-model.md":
        own, transfer = pd.read_csv("run/summary.csv").to_dict("records")
        assert min(own["clean_accuracy"], transfer["clean_accuracy"]) > 0.8
        assert own["success"] > own["noise_success"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings]
            assert anchor in slugs


def test_the_reference_is_that_of_the_docstrings():
    builder = runpy.run_path(ROOT / "docs" / "build_api.py")
    assert builder["PAGE"].read_text("utf-8") == builder["page"](), "run docs/build_api.py"
    listed = {name.split(".")[0] for own in builder["SECTIONS"].values() for name in own.split()}
    assert listed == set(pp.__all__) - {"geometry"}
