"""Every launcher forms one world across two real SLURM nodes."""

import json
import shlex
import shutil
from contextlib import ExitStack

import pytest

from tests.launcher.harness import BIN, INTROFACTOR, PROBE, finish, started

MPI_AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
TWO_NODES = ("--nodes=2", "--ntasks-per-node=1")


def world(output):
    return json.loads(next(line for line in output.splitlines() if line.startswith("[{")))


def places(output):
    return [(rank["host"], int(rank["RANK"]), int(rank["LOCAL_RANK"])) for rank in world(output)]


def in_batch_job(cluster, tmp_path, *command, ok=True, **env):
    log = tmp_path / "log"
    wrap = shlex.join(map(str, command))
    cluster.run("sbatch", "--wait", *TWO_NODES, f"--output={log}", f"--wrap={wrap}", ok=ok, **env)
    return log.read_text()


def test_srun_with_uneven_nodes(cluster, tmp_path):
    output = cluster.run("srun", "--nodes=2", "--ntasks=3", *PROBE, "describe", TMPDIR=str(tmp_path)).stdout
    assert places(output) == [("node1", 0, 0), ("node1", 1, 1), ("node2", 2, 0)]
    assert all(rank["TRITON_CACHE_DIR"].startswith(str(tmp_path)) for rank in world(output))


def test_srun_on_one_node_listens_on_loopback(cluster):
    ranks = world(cluster.run("srun", "--nodes=1", "--ntasks=2", *PROBE, "describe").stdout)
    assert {address for rank in ranks for address in rank["listening"]} == {"127.0.0.1"}


def test_torchrun_under_srun(cluster):
    torchrun = BIN / "torchrun", "--nnodes=2", "--rdzv-backend=c10d", "--rdzv-endpoint=node1:29400"
    output = cluster.run("srun", *TWO_NODES, *torchrun, PROBE[1], "describe").stdout
    assert places(output) == [("node1", 0, 0), ("node2", 1, 0)]


def test_mpirun_in_a_job(cluster, tmp_path):
    if not shutil.which("mpirun"):
        pytest.skip("needs mpirun: apt-get install openmpi-bin")
    output = in_batch_job(cluster, tmp_path, "mpirun", "--bind-to", "none", *PROBE, "describe", **MPI_AS_ROOT)
    assert places(output) == [("node1", 0, 0), ("node2", 1, 0)]


def test_deepspeed_with_a_hostfile(cluster, tmp_path):
    (tmp_path / "hosts").write_text("node1 slots=1\nnode2 slots=1\n")
    deepspeed = BIN / "deepspeed", "--hostfile", tmp_path / "hosts", "--no_ssh", "--master_addr=node1"
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(
                started(*cluster.on(host), *deepspeed, f"--node_rank={index}", "--module", "introfactor", "doctor")
            )
            for index, host in enumerate(("node1", "node2"))
        ]
        report = "".join(finish(node).stdout for node in nodes)
    rows = [line.split()[:3] for line in report.splitlines() if line.startswith("rank")]
    assert rows == [["rank", "0", "node1,"], ["rank", "1", "node2,"]]
    assert report.count("GB/s") == 1


def test_tasks_that_would_each_train_alone_are_refused(cluster):
    log = cluster.run("srun", *TWO_NODES, *PROBE, "describe", ok=False, RANK="0", WORLD_SIZE="1").stderr
    assert "srun started 2 tasks, but this world of 1 rank(s) holds 1" in log


def test_a_script_that_forgets_srun_is_refused(cluster, tmp_path):
    assert "the SLURM job has 2 nodes" in in_batch_job(cluster, tmp_path, *PROBE, "describe", ok=False)


def test_launch_needs_a_job(cluster, tmp_path):
    assert "inside a SLURM job" in cluster.run(*INTROFACTOR, "launch", "kg-demo", ok=False, cwd=tmp_path).stderr
