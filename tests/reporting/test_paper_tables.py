import shutil
import subprocess

import pandas as pd
import pytest

import pointprobe as pp
from pointprobe.reporting.display_names import budget_name, display_name, display_names
from pointprobe.reporting.paper_table import HIGHEST, LOWEST, NEITHER, PaperTable

HOSTILE = r"=\input{x} 5% & #_ [1] ^^M~ γ≤Λ₂ é"


def table_of(rows, best=HIGHEST, is_rate=True, along_rows=False):
    """``rows`` maps a block and an attack to each column's values, one a seed."""
    cells = pd.DataFrame(
        {"Budget": block, "Attack": attack, "column": column, "value": value}
        for (block, attack), columns in rows.items()
        for column, values in columns.items()
        for value in values
    )
    cells = cells.assign(best=best, is_rate=is_rate)
    return PaperTable("What\nit counts", cells, ["Budget", "Attack"], along_rows)


def body(table):
    return [line.removesuffix(r" \\") for line in table.latex().splitlines() if "&" in line][1:]


def test_a_cell_is_the_mean_and_the_sample_deviation_over_seeds():
    table = table_of({("small", "A"): {"x": [10, 20, 60]}})
    assert table.frame.iloc[0].tolist() == ["small", "A", 30, pytest.approx(700**0.5)]
    assert body(table) == [r"small & A & 30.0{\scriptsize$\,\pm\,$26.5}"]
    assert table.latex().startswith("% What it counts\n")


def test_bold_marks_the_best_as_printed_within_a_block_or_a_row():
    rows = {
        ("small", "A"): {"x": [10.01], "y": [5]},
        ("small", "B"): {"x": [10.04], "y": [5]},
        ("small", "C"): {"x": [3]},
        ("large", "A"): {"x": [90], "y": [95]},
    }
    assert body(table_of(rows)) == [
        r"small & A & \textbf{10.0} & 5.0",
        r" & B & \textbf{10.0} & 5.0",
        " & C & 3.0 & --",
        "large & A & 90.0 & 95.0",
    ]
    assert body(table_of(rows, LOWEST))[2] == r" & C & \textbf{3.0} & --"
    assert body(table_of(rows, along_rows=True))[3] == r"large & A & 90.0 & \textbf{95.0}"
    assert "textbf" not in table_of(rows, NEITHER).latex()


def test_small_distances_move_their_power_of_ten_to_the_heading():
    table = table_of({("s", "A"): {"x": [0.00123]}, ("s", "B"): {"x": [0.0004]}}, NEITHER, False)
    assert r"x ($\times 10^{-3}$)" in table.latex()
    assert body(table) == ["s & A & 1.23", " & B & 0.40"]
    assert table.frame["x"].tolist() == [0.00123, 0.0004]


def test_a_small_value_keeps_two_figures_beside_a_large_one():
    table = table_of({("s", "A"): {"x": [4.5]}, ("s", "B"): {"x": [0.044]}}, NEITHER, False)
    assert body(table) == ["s & A & 4.500", " & B & 0.044"]


def test_a_table_too_long_for_a_page_comes_in_parts_too():
    rows = {(block, str(n)): {"x": [n]} for block in ("small", "large") for n in range(21)}
    small, large = table_of(rows).parts()
    assert large.caption.endswith("Budget: large.")
    assert body(small)[-2:] == ["19 & 19.0", r"20 & \textbf{20.0}"]
    assert not small.parts()


def test_display_names():
    assert display_name("advpc,gamma=0.5", {}) == "AdvPC (gamma=0.5)"
    assert display_name("advpc,gamma=0.5", {"advpc": "Ours"}) == "Ours (gamma=0.5)"
    assert display_name("sor+srs", {}) == "SOR + SRS"
    assert len(set(display_names(["pgd", "Mine"], {"Mine": "PGD"}).values())) == 2
    assert budget_name("linf=2cm") == "L∞ 2 cm"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    study = {
        "attacks": ["fgsm", "pgd,steps=2"],
        "transfer": ["dgcnn"],
        "defenses": ["srs"],
        "defend_transfer": False,
        "corruptions": ["jitter,severity=5"],
        "seeds": [0, 1],
        "check": False,
        "data": {"limit": 4, "points": 96},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pointprobe.reporting.Report.html", lambda *_: "")
        yield pp.run_study(study, tmp_path_factory.mktemp("run"))


def test_the_tables_hold_what_the_rows_of_the_clouds_give(report):
    def by_hand(attack, model, defense, attacker, value):
        rows = report.clouds.set_index(["attack", "evaluated_on", "defense", "attacker"])
        rows = rows[rows.index == (attack, model, defense, attacker)]
        shares = [100 * value(rows[rows["seed"] == seed]).mean() for seed in (0, 1)]
        return pytest.approx([sum(shares) / 2, abs(shares[0] - shares[1]) / 2**0.5])

    def stored(name, row, column):
        table = pd.read_csv(report.folder / "paper" / f"{name}.csv")
        return table[table["Attack"] == row].iloc[-1][[column, f"{column} deviation"]].tolist()

    def fooled(rows):
        return rows["prediction"] != rows["label"]

    def held(rows):
        return ~fooled(rows) & (rows["clean_prediction"] == rows["label"])

    pgd, shown = "pgd,steps=2", "PGD (steps=2)"
    assert stored("success", shown, "PointNet") == by_hand(
        pgd, "pointnet", "none", "oblivious", fooled
    )
    assert stored("transfer", "FGSM", "DGCNN") == by_hand(
        "fgsm", "dgcnn", "none", "oblivious", fooled
    )
    assert stored("defenses", shown, "SRS") == by_hand(pgd, "pointnet", "srs", "adaptive", fooled)
    assert stored("accuracy", "FGSM", "SRS") == by_hand(
        "fgsm", "pointnet", "srs", "oblivious", held
    )
    corrupted = pd.read_csv(report.folder / "paper" / "corruptions.csv").query(
        "Model == 'PointNet'"
    )
    rows = report.corrupted.query("model == 'pointnet' and defense == 'none'")
    assert corrupted.set_index("Corruption")["No defence"].to_dict() == pytest.approx(
        {"Clean": 100 * rows["clean_correct"].mean(), "Jitter": 100 * rows["correct"].mean()}
    )
    assert stored("distortion", "FGSM", "L∞") == pytest.approx([0.04, 0], abs=1e-5)
    assert "Budget: L∞ 0.04." in report.paper_tables()["success"].caption


def test_names_are_kept_for_later_drawings_and_stay_text(report, command, tmp_path):
    folder = shutil.copytree(report.folder, tmp_path / "run")
    assert command("report", folder, "--name", f"pgd,steps=2={HOSTILE}")[0] == 0
    assert command("report", folder, "--name", "pointnet=Mine")[0] == 0
    table = pd.read_csv(folder / "paper" / "success.csv")
    assert (table.columns[1], table["Attack"][1]) == ("Mine", f"'{HOSTILE}")
    assert r"\input" not in (folder / "paper" / "success.tex").read_text("utf-8")
    for wrong, message in (("pointnt=A", "did you mean 'pointnet'"), ("fgsm", "LABEL=NAME")):
        status, _, error = command("report", folder, "--name", wrong)
        assert (status, message in error) == (1, True)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_tables_compile(report, tmp_path):
    tables = report.paper_tables({"fgsm": HOSTILE, "pointnet": HOSTILE})
    assert set(tables) == {file.stem for file in report.folder.glob("paper/*.tex")}
    text = "\n".join(table.latex() for table in tables.values())
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text(f"{start}\n{text}\\end{{document}}", "utf-8")
    flags = ["-halt-on-error", "-interaction=batchmode", "-draftmode", "-no-shell-escape"]
    assert subprocess.run(["pdflatex", *flags, "a.tex"], cwd=tmp_path, timeout=120).returncode == 0
