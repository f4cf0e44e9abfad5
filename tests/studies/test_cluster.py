"""A real scheduler and worker processes, on loopback."""

import os
import subprocess
import sys

import pytest
import torch

import pointprobe as pp
from pointprobe.pipeline.experiment import Observer

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.usefixtures("no_page")


@pytest.mark.parametrize("address", [2], indirect=True)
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


def test_a_machine_without_a_gpu_may_ask_the_workers_for_one(address):
    """These workers have none either, so it is they that refuse."""
    if torch.cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    told, data = [], pp.load_data("shapes", limit=1, points=64)
    with pytest.raises(pp.InputError, match="cannot use the device 'cuda'"):
        pp.evaluate(
            "pointnet",
            data,
            device="cuda",
            scheduler=address,
            check=False,
            observer=Observer(begin=told.append),
        )
    assert told


def test_a_scheduler_needs_no_pointprobe(tmp_path):
    script = (
        "import asyncio, sys; sys.modules['pointprobe'] = None; from distributed import Scheduler\n"
        "async def main():\n"
        "    async with Scheduler(host='127.0.0.1', port=0, dashboard_address=None) as scheduler:\n"
        "        print(scheduler.address, flush=True); await scheduler.finished()\n"
        "asyncio.run(main())"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True
    ) as scheduler:
        address = scheduler.stdout.readline().strip()
        options = ["--no-nanny", "--no-dashboard", "--nthreads", "1", "--host", "127.0.0.1"]
        with subprocess.Popen(
            [sys.executable, "-m", "dask", "worker", address, *options]
        ) as worker:
            try:
                data, settings = (
                    pp.load_data("shapes", limit=2, points=64),
                    {"attacks": ["fgsm"], "check": False},
                )
                there = pp.evaluate("pointnet", data, scheduler=address, **settings)
            finally:
                worker.kill()
                scheduler.kill()
    assert there.clouds.equals(pp.evaluate("pointnet", data, **settings).clouds)
