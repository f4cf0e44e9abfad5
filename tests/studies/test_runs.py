"""A study resumes, grows and guards its folder."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import pointprobe as pp
from pointprobe.pipeline.folders import locked

pytestmark = pytest.mark.usefixtures("no_page")


def snapshot(folder):
    return {f: (f.read_bytes(), f.stat().st_mtime_ns) for f in folder.rglob("*") if f.is_file()}


def test_jobs_give_what_one_call_of_the_attack_gives(project):
    project.fill(60)
    report = pp.run_study(project.study, "run")
    data = pp.load_data(project.folder / "clouds.npz")
    model = pp.load_model(f"{project.folder}/net.py:Net", probe_points=16)
    for attack in (pp.attacks.Adv3D(steps=12), pp.attacks.Noise()):
        whole = attack(model, data.points, data.labels, budget=pp.L2(0.4))
        found = report.sets[attack.label, "l2=0.4", "none", "net", 0]
        assert torch.equal(found.points, whole.points)
    assert 0 < report.summary["success"].iloc[0] < 1


@pytest.mark.parametrize(("fate", "status"), [("interrupt", 130), ("kill", -9)])
def test_an_interrupted_run_ends_as_a_whole_one_does(fate, status, project, command):
    project.fill(60)
    project.doom(fate)
    arguments = ["run", project.study, "--out", project.folder / "resumed"]
    stopped = subprocess.run([sys.executable, "-m", "pointprobe", *arguments], capture_output=True)
    assert (stopped.returncode, b"Traceback" in stopped.stderr) == (status, False)
    assert "has not finished" in command("report", project.folder / "resumed")[2]
    project.passes()
    assert command(*arguments)[0] == 0
    repeated = len(project.passes())
    assert command("run", project.study, "--out", project.folder / "whole")[0] == 0
    assert 0 < repeated < 0.8 * len(project.passes())
    assert project.results("resumed") == project.results("whole")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_one_line_and_loses_one_job(project, command, monkeypatch):
    project.fill(60)
    saved, save = [], np.savez

    def save_two(file, **arrays):
        saved.append(file)
        with open("/dev/full", "wb", buffering=0) as full:  # noqa: PTH123
            file.write(b"half") and full.write(b"!") if len(saved) > 2 else save(file, **arrays)

    arguments = ["run", project.study, "--out", project.folder / "resumed"]
    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", save_two)
        status, _, errors = command(*arguments)
    assert (status, errors.splitlines()[-1]) == (1, "error: [Errno 28] No space left on device")
    assert len(list((project.folder / "resumed" / "jobs").iterdir())) == 2
    assert command(*arguments)[0] == command(*arguments[:-1], project.folder / "whole")[0] == 0
    assert project.results("resumed") == project.results("whole")


def test_a_damaged_job_is_done_again(project):
    first = pp.run_study(project.study, "run")
    job = next((first.folder / "jobs").iterdir())
    job.write_bytes(job.read_bytes()[:999])
    pd.testing.assert_frame_equal(pp.run_study(project.study, "run").clouds, first.clouds)


def test_a_new_model_or_defence_reuses_the_clouds(project):
    pp.run_study(project.study, project.folder / "grown")
    project.passes()
    project.write(transfer='["other"]', defenses='["srs"]', adaptive="false")
    grown = pp.run_study(project.study, project.folder / "grown")
    assert not project.passes()
    assert len(grown.summary) == 16
    assert "overstate" in grown.doubts[0]
    pp.run_study(project.study, project.folder / "fresh")
    assert project.results("grown") == project.results("fresh")
    project.passes()
    pp.run_study(project.study, project.folder / "copied", reuse=[project.folder / "fresh"])
    pp.run_study(project.study, project.folder / "copied")
    assert not project.passes()


def test_a_new_victim_budget_and_seed_leave_the_old_sets_as_they_are(project):
    first = pp.run_study(project.study, "run")
    before = snapshot(first.folder / "clouds")
    project.write(
        models='["other", "net"]', budgets='["l2=1", "linf=0.05", "l2=0.4"]', seeds="[0, 1]"
    )
    grown = pp.run_study(project.study, "run")
    assert before.items() <= snapshot(first.folder / "clouds").items()
    assert len(pp.load_run("run").sets) == len(grown.sets) == 2 * 2 * 3 * 2
    by_seed = [grown.sets["noise", "l2=1", "none", "net", seed].points for seed in (0, 1)]
    assert not torch.equal(*by_seed)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: p.write(budgets='["linf=0.05"]'), "more results"),
        (lambda p: p.write(attacks='["noise"]'), "also has 3d-adv"),
        (lambda p: p.write(seeds="[1]"), "seed 0"),
        (lambda p: p.write(target='"left"'), "targets"),
        (lambda p: p.write(data='{source = "clouds.npz", limit = 9}'), "its clouds"),
        (lambda p: replace_in(p.folder / "net.py", "10.0", "11.0"), r"changed \(weights\)"),
        (lambda p: replace_in(p.folder / "net.py", "[x, -x]", "[+x, -x]"), r"changed \(net.py\)"),
        (
            lambda p: replace_in(p.study, "[model.net]", "[model.net]\narguments = {split = 0.03}"),
            "its arguments",
        ),
    ],
)
def test_another_studys_folder_is_refused_untouched(change, message, project):
    folder = pp.run_study(project.study, "run").folder
    before = snapshot(folder)
    change(project)
    with pytest.raises(pp.InputError, match=f"different study.*{message}"):
        pp.run_study(project.study, "run")
    assert snapshot(folder) == before


def test_code_from_a_notebook_is_known_by_what_it_does(tmp_path):
    cell = (
        "BY = 0.01\n"
        "def lifted(points): return points + BY\n"
        "class Lift(pp.attacks.Attack):\n"
        "    def propose(self, task, budget): return lifted(task.points)\n"
    )
    data = pp.load_data("shapes", limit=2, points=256)

    def evaluate(text):
        notebook = {"pp": pp, "__name__": "__main__"}
        exec(text, notebook)
        pp.evaluate("pointnet", data, attacks=[notebook["Lift"]()], out=tmp_path)

    evaluate(cell)
    evaluate(f"# A remark.\nOTHER = 1\n{cell}")
    for old, new in (("0.01", "0.02"), ("points + BY", "points - BY")):
        with pytest.raises(pp.InputError, match=r"Lift has changed \(its code"):
            evaluate(cell.replace(old, new))


def replace_in(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_a_folder_that_another_writer_holds_is_refused(project):
    folder = pp.run_study(project.study, "run").folder
    with locked(folder):
        before = {file: state for file, state in snapshot(folder).items() if file.name != ".lock"}
        with pytest.raises(pp.InputError, match="another process"):
            pp.run_study(project.study, "run")
        assert before.items() <= snapshot(folder).items()


def test_evaluate_without_a_folder_resumes_too(project, command):
    arguments = [
        "evaluate",
        "--model",
        f"{project.folder}/net.py:Net",
        "--data",
        project.folder / "clouds.npz",
    ]
    first = command(*arguments, "--attack", "fgsm")
    project.passes()
    assert command(*arguments, "--attack", "fgsm") == first
    assert not project.passes()
    assert command(*arguments, "--attack", "noise")[1].split()[-1] != first[1].split()[-1]


def test_a_dry_run_shows_the_grid_and_writes_nothing(project, command, tmp_path):
    project.fill(120)
    status, out, _ = command("run", project.study, "--dry-run")
    assert status == 0
    assert "4 sets of 120 clouds; 6 jobs to do, in about 0:00:" in out
    assert [file.name for file in tmp_path.iterdir()] == ["project"]
    command("run", project.study)
    assert "0 jobs to do" in command("run", project.study, "--dry-run")[1]


def test_progress_adds_up_to_the_estimate(project):
    from pointprobe.pipeline.experiment import Observer

    totals, steps = [], []
    pp.run_study(project.study, "run", observer=Observer(begin=totals.append, advance=steps.append))
    assert len(steps) > 12
    assert [sum(steps)] == pytest.approx(totals)


def test_the_papers_adversarial_training_is_a_defence(project):
    project.write(defenses='["adv-training"]', training='{source = "clouds.npz", examples = 20}')
    report = pp.run_study(project.study, "run")
    (weights,) = (report.folder / "weights").iterdir()
    assert pp.load_model(f"{project.folder}/net.py:Net", weights=weights).model.scale != 10
    hardened = report.summary[report.summary["defense"] == "adv-training"]
    assert set(hardened["attacker"]) == {"oblivious", "adaptive"}
    assert json.loads((report.folder / "run.json").read_text())["defenses"]["adv-training"]


def test_others_aims_each_cloud_at_every_other_class():
    data = pp.load_data("shapes", limit=3, points=64)
    clouds = pp.evaluate("pointnet", data, attacks=["noise"], target="others", check=False).clouds
    names = set(clouds["label"])
    assert set(zip(clouds["label"], clouds["target"], strict=True)) == {
        (a, b) for a in names for b in names - {a}
    }


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"atacks": "[]"}, "did you mean 'attacks'"),
        ({"data": "{sorce = 'x'}"}, "did you mean 'source'"),
        ({"grid": "[{budgts = []}]"}, "did you mean 'budgets'"),
        ({"seeds": "[-1]"}, "seeds"),
        ({"budgets": "[0.18]"}, "budgets"),
        ({"models": "[]"}, "models"),
        ({"models": "['nett']"}, "unknown model"),
        ({"defenses": "['adv-training']"}, "[training]"),
        ({"training": "{epochs = 2}"}, "needs source"),
        ({"title": "no quotes"}, "line 1"),
    ],
)
def test_a_bad_study_gets_one_line_and_writes_nothing(keys, message, project, command, tmp_path):
    project.write(**keys)
    status, out, errors = command("run", project.study)
    assert (status, out, errors.count("\n")) == (1, "", 1)
    assert message in errors
    assert [file.name for file in tmp_path.iterdir()] == ["project"]


def test_fail_under_guards_the_worst_case(project, command):
    worst = 100 * pp.run_study(project.study, "run").worst_case["robust_accuracy"].min()
    assert command("report", "run", "--fail-under", worst)[0] == 0
    status, _, errors = command("run", project.study, "--out", "run", "--fail-under", worst + 0.1)
    assert (status, f"{worst:.1f}%" in errors) == (3, True)
    assert "write 60 or 0.6%" in command("report", "run", "--fail-under", 0.6)[2]


def test_a_slow_model_saves_every_batch_and_shows_its_figures(tmp_path, monkeypatch):
    """To this clock, each job takes a minute."""
    from itertools import count
    from types import SimpleNamespace

    from pointprobe.pipeline.experiment import Observer

    clock, figures = count(0, 60), []
    for module in ("jobs", "costs"):
        monkeypatch.setattr(
            f"pointprobe.pipeline.{module}.time", SimpleNamespace(perf_counter=lambda: next(clock))
        )

    def watch(figure):
        figures.append(figure)
        if len(figures) == 12:
            raise KeyboardInterrupt

    def evaluate():
        data = pp.Dataset(
            torch.linspace(0.01, 0.4, 40)[:, None, None].expand(-1, 1024, 3), [0] * 40
        )
        model = pp.adapt(lambda x: x[..., :1].mean(dim=1) * torch.tensor([1, -1]))
        pp.evaluate(
            model,
            data,
            attacks=["fgsm"],
            budgets=["linf=0.045"],
            out=tmp_path,
            observer=Observer(figure=watch),
        )

    with pytest.raises(KeyboardInterrupt):
        evaluate()
    assert figures[-1].endswith("on 4 of 24")
    evaluate()
    assert [figure.split()[-1] for figure in figures[12:]] == list(map(str, range(26, 41, 2)))
