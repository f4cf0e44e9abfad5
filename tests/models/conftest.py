from textwrap import dedent

import pytest


@pytest.fixture
def repository(tmp_path):
    """Writes files, given as their texts by path, and gives the folder."""

    def write(files):
        folder = tmp_path / "their-repo.v2"
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(dedent(text))
        return folder

    return write
