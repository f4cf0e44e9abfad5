"""A real scheduler and two worker processes, on loopback."""

import os

import pytest

import pointprobe as pp

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.usefixtures("no_page")


def test_a_cluster_gives_the_local_results_even_when_a_worker_is_killed(address, project, command):
    project.write(transfer='["other"]', defenses='["srs"]', seeds="[0, 1]")
    pp.run_study(project.study, project.folder / "local")
    (project.folder / "local" / "jobs").rename(project.folder / "local" / "done")
    project.passes()

    project.doom("kill")
    arguments = ["run", project.study, "--scheduler", address, "--out", project.folder / "cluster"]
    assert command(*arguments)[0] == 0
    processes = set(project.passes())
    assert str(os.getpid()) not in processes
    assert not (project.folder / "fate").exists()
    with distributed.Client(address, set_as_default=False) as client:
        assert len(client.nthreads()) == 1
    assert project.results("cluster") == project.results("local")

    data = pp.load_data("shapes", limit=3, points=128)
    settings = {
        "attacks": ["advpc,steps=4"],
        "transfer": [lambda x: x.flatten(1)[:, :40]],
        "check": False,
    }
    there = pp.evaluate("pointnet", data, scheduler=address, **settings)
    assert there.clouds.equals(pp.evaluate("pointnet", data, **settings).clouds)
