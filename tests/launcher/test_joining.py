"""Ranks on one machine find each other, or say why they cannot."""

import json
import signal
import socket
import sys

import psutil
import pytest

from introfactor.errors import UserError
from introfactor.launcher.placement import Placement, find_placement
from introfactor.launcher.ports import reserve_port
from introfactor.launcher.roster import Member, check_world, core_share, local_index
from introfactor.launcher.slurm import step_host
from tests.launcher.harness import INTROFACTOR, PROBE, finish, is_gone, run, started, wait_for

STEP = {"SLURM_STEP_ID": "0", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}
MPI = {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_SIZE": "4"}


def local_ranks(count, *arguments):
    code = "import sys, introfactor.launcher as l; s = l.start_ranks(int(sys.argv[1]), sys.argv[2:])"
    return sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules; sys.exit(s)", count, PROBE[1], *arguments


def by_hand(rank, size, port):
    return {"RANK": str(rank), "WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}


def members(*gpus, host="a", cores=range(8)):
    return [Member(rank, len(gpus), host, list(own), list(cores), None) for rank, own in enumerate(gpus)]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, Placement("none")),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, Placement("none")),
        (STEP | {"SLURM_STEP_ID": "4294967290"}, Placement("none")),
        (STEP | {"PMI_RANK": "1", "PMI_SIZE": "2"}, Placement("srun", 1, 2)),
        (STEP | MPI, Placement("mpi", 2, 4)),
        (STEP | {"MPI_LOCALRANKID": "0", "PMI_RANK": "3", "PMI_SIZE": "4"}, Placement("mpi", 3, 4)),
        (STEP | MPI | {"RANK": "5", "WORLD_SIZE": "8"}, Placement("env", 5, 8)),
    ],
)
def test_the_innermost_launcher_names_the_rank(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", variables)
    assert find_placement() == expected


@pytest.mark.parametrize(
    ("nodes", "first"), [("node[1-2]", "node1"), ("a,b", "a"), ("r[3-4]n[07,09],x", "r3n07"), ("g-9,g-[10-12]", "g-9")]
)
def test_the_master_is_the_first_node(monkeypatch, nodes, first):
    monkeypatch.setattr("os.environ", {"SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_NODELIST": nodes})
    assert step_host() == first


def test_each_rank_gets_a_gpu_of_its_own():
    assert [local_index(members("xy", "xy"), rank, False) for rank in (0, 1)] == [0, 1]
    assert [local_index(members("x", "y"), rank, False) for rank in (0, 1)] == [0, 0]
    with pytest.raises(UserError, match="3 ranks on a have 2 GPU"):
        local_index(members("xy", "xy", "xy"), 0, False)
    assert [local_index(members("xy", "xy", "xy"), rank, True) for rank in (0, 1, 2)] == [0, 1, 0]
    with pytest.raises(UserError, match="rank 1 on a sees no GPU"):
        check_world(members("x", ""), Placement("env", 0, 2))


def test_ranks_divide_the_cores_that_they_share(monkeypatch):
    monkeypatch.setattr("os.environ", {})
    assert core_share(members("", ""), 0, limit=8) == 4
    assert core_share(members("", "", ""), 0, limit=2) == 1
    assert core_share(members("", cores=range(4)) + members("", cores=range(4, 8)), 0, limit=8) == 4
    assert core_share(members("") + members("", host="b"), 0, limit=8) == 8


@pytest.mark.parametrize("count", [1, 3])
def test_local_ranks_meet_on_loopback_only(count):
    done = run(*local_ranks(count, "describe"))
    ranks = json.loads(done.stdout)
    assert [(one["RANK"], one["LOCAL_RANK"]) for one in ranks] == [(str(rank),) * 2 for rank in range(count)]
    assert {address for one in ranks for address in one["listening"]} == {"127.0.0.1"}
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("action", "first_line"),
    [
        ("crash", "rank 1 on"),
        ("crash-first", "rank 0 on"),
        ("die", "rank 1 was killed by SIGKILL"),
        ("refuse", "the same"),
    ],
)
def test_a_failure_is_told_first_and_once(action, first_line):
    log = run(*local_ranks(2, action), ok=False).stderr
    assert log.startswith(f"error: {first_line}")
    assert log.count(f"error: {first_line}") == 1
    assert log.count("Traceback") == log.count("ZeroDivisionError: the real cause") == action.startswith("crash")


def test_ranks_do_not_outlive_a_killed_parent():
    with started(*local_ranks(2, "linger")) as parent:
        assert parent.stdout.readline()
        ranks = psutil.Process(parent.pid).children()
        assert len(ranks) == 2
        parent.send_signal(signal.SIGKILL)
        wait_for(lambda: all(map(is_gone, ranks)), "the ranks to end")


def test_a_rank_that_never_arrives_is_named():
    with reserve_port() as port:
        alone = run(*PROBE, "describe", 1, ok=False, **by_hand(0, 3, port))
        assert "rank(s) 1, 2 of 3 did not arrive within 1 s" in alone.stderr
        astray = run(*PROBE, "describe", 1, ok=False, **by_hand(1, 2, port))
        assert f"did not reach rank 0 at 127.0.0.1:{port} within 1 s" in astray.stderr
    assert len((alone.stderr + astray.stderr).splitlines()) == 2


def test_ranks_that_disagree_on_the_size_are_refused():
    with reserve_port() as port, started(*PROBE, "describe", **by_hand(1, 3, port)) as other:
        log = run(*PROBE, "describe", ok=False, **by_hand(0, 2, port)).stderr + finish(other, ok=False).stderr
    assert log.count("rank 0 expects 2 ranks, but rank 1") == 1


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on port {port}" in run(*PROBE, "describe", ok=False, **by_hand(0, 2, port)).stderr


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["lm-demo", "parallel.model_parallel_size=2", "--ranks", 3], {}, "does not divide 3 rank"),
        (["kg-demo", "model.dimm=8", "--ranks", 2], {}, "Did you mean model.dim"),
        (["kg-demo", "--ranks", 3], by_hand(0, 2, 1), "a launcher has already started 2"),
        (["kg-demo"], {"RANK": "1"}, "WORLD_SIZE is unset"),
    ],
)
def test_mistakes_are_refused_before_any_rank_starts(tmp_path, arguments, variables, message):
    log = run(
        *INTROFACTOR, "train", *arguments, ok=False, cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1", **variables
    ).stderr
    assert log.count(message) == 1
    assert "torch" not in {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert list(tmp_path.iterdir()) == []


def test_doctor_reports_versions_and_bandwidth():
    import torch

    report = json.loads(run(*INTROFACTOR, "doctor", "--ranks", 2, "--json").stdout)
    assert report["versions"]["torch"].partition("+")[0] == torch.__version__.partition("+")[0]
    assert [rank["rank"] for rank in report["ranks"]] == [0, 1]
    assert report["all_reduce"]["bus_gb_per_second"] > 0
