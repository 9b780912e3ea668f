"""Training jobs on two real SLURM nodes: submitted, pre-empted, requeued, cancelled, killed and resized."""

import json
import shlex
from pathlib import Path

import pytest

from tests.launcher.conftest import STEPS
from tests.launcher.harness import (
    INTROFACTOR,
    assert_same_end,
    has_signal_waiting,
    is_gone,
    last_step,
    losses,
    paused,
    saved_steps,
    wait_for,
)

TWO_NODES = ("--nodes=2", "--ranks-per-node=1")
URGENT = ("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
ENDLESS = "train.steps=1000000"
SPLIT = {"kg": [], "lm": ["parallel.model_parallel_size=2"]}
AWKWARD = """my "run's" $(touch x) `touch y` 5%j #1"""


def log(run_dir):
    return (run_dir / "slurm" / "train.log").read_text()


def assert_close(run_dir, reference, steps):
    ours, theirs = dict(losses(run_dir)), dict(losses(reference))
    assert [ours[step] for step in steps] == pytest.approx([theirs[step] for step in steps], rel=1e-5)


def signal_ranks(cluster, *command):
    """Run a SLURM command, and hold the run until the signal that it causes has arrived."""
    rank = cluster.ranks()[0]
    with paused(rank):
        cluster.run(*command)
        # SLURM sends SIGCONT ahead of SIGTERM.
        wait_for(lambda: is_gone(rank) or rank.status() != "stopped" or has_signal_waiting(rank), "the signal")
    return rank


@pytest.fixture(scope="module")
def unbroken(slurm, settings, tmp_path_factory):
    """Both tasks, submitted to run at the same time on the same two nodes, under awkward names."""
    folder = tmp_path_factory.mktemp("jobs")
    runs = {task: folder / f"{task} {AWKWARD}" for task in SPLIT}
    # Neither starts its ranks until the other has its nodes too.
    meet = "--setup=[ $SLURM_NNODES = 1 ] || until [ $(squeue -h -t R -o %D | grep -c 2) = 2 ]; do sleep 0.1; done"
    home = tmp_path_factory.mktemp("home")
    options = {"cwd": folder, "HOME": str(home)}
    jobs = [slurm.submit(*settings(task, runs[task], *SPLIT[task]), *TWO_NODES, meet, **options) for task in runs]
    for job, run_dir in zip(jobs, runs.values(), strict=True):
        assert slurm.wait(job) == "COMPLETED", log(run_dir)
    assert set(folder.iterdir()) == set(runs.values())
    assert list(home.iterdir()) == []
    return runs


@pytest.mark.parametrize("task", ["kg", "lm"])
def test_two_jobs_at_once_give_the_single_process_losses(unbroken, local_run, task):
    assert last_step(unbroken[task]) == STEPS
    assert_close(unbroken[task], local_run(task, 1), range(1, 11))
    assert "2 rank(s) on node[1-2]" in log(unbroken[task])
    assert "warning" not in log(unbroken[task]).lower()


def test_a_finished_run_is_not_submitted_again(cluster, settings, unbroken):
    done = cluster.run(*INTROFACTOR, "submit", *settings("kg", unbroken["kg"]), *TWO_NODES)
    assert (done.stdout, f"finished at step {STEPS}" in done.stderr) == ("", True)
    changed = cluster.run(*INTROFACTOR, "submit", *settings("kg", unbroken["kg"], "seed=9"), *TWO_NODES, ok=False)
    assert "seed" in changed.stderr


@pytest.mark.parametrize("task", ["kg", pytest.param("lm", marks=pytest.mark.long)])
def test_a_preempted_and_then_signalled_job_ends_bit_identical(cluster, settings, unbroken, tmp_path, task):
    run_dir = tmp_path / "run"
    job = cluster.submit(*settings(task, run_dir, *SPLIT[task]), *TWO_NODES)
    cluster.past(job, run_dir, 2)
    rank = signal_ranks(cluster, *URGENT)
    wait_for(lambda: is_gone(rank), "the pre-empted ranks to end")
    stopped = last_step(run_dir)
    assert saved_steps(run_dir) == [stopped]
    # The requeued job must not see this.
    source = run_dir / "slurm" / "config.yaml"
    source.write_text(source.read_text().replace("seed: 0", "seed: 9"))
    cluster.past(job, run_dir, stopped + 2)
    signal_ranks(cluster, "scancel", "--signal=USR1", job)
    assert cluster.wait(job) == "COMPLETED", log(run_dir)
    assert cluster.field(job, "RestartCnt") == "2"
    assert [log(run_dir).count(f"came from {reason}") for reason in ("SIGTERM", "SIGUSR1")] == [1, 1]
    assert_same_end(run_dir, unbroken[task])


@pytest.mark.parametrize(
    ("task", "layout"),
    [
        ("kg", ["--nodes=1", "--ranks-per-node=3"]),
        ("lm", ["parallel.zero_stage=3", *TWO_NODES]),
    ],
    ids=["kg-2-nodes-to-3-ranks", "lm-tp2-to-dp2-zero3"],
)
def test_a_cancelled_job_stays_down_and_resumes_on_another_layout(cluster, settings, unbroken, tmp_path, task, layout):
    run_dir = tmp_path / "run"
    job = cluster.submit(*settings(task, run_dir, *SPLIT[task]), *TWO_NODES)
    cluster.past(job, run_dir, 2)
    signal_ranks(cluster, "scancel", job)
    assert cluster.wait(job) == "CANCELLED"
    stopped = last_step(run_dir)
    assert saved_steps(run_dir) == [stopped]
    assert cluster.field(job, "RestartCnt") == "0"

    job = cluster.submit(*settings(task, run_dir), *layout)
    cluster.past(job, run_dir, stopped + 10)
    (run_dir / "STOP").touch()
    assert cluster.wait(job) == "COMPLETED", log(run_dir)
    assert cluster.field(job, "RestartCnt") == "0"
    assert_close(run_dir, unbroken[task], range(stopped + 1, stopped + 11))


def test_a_dead_rank_fails_the_job_and_the_ranks_kept_to_their_gpus(cluster, settings, tmp_path):
    # Another job holds GPU 0 of each node, so ours is granted GPU 1.
    cluster.run("sbatch", "--nodes=2", "--gpus-per-node=1", "--output=/dev/null", "--wrap=sleep 1000")
    run_dir = tmp_path / "run"
    arguments = (
        *settings("kg", run_dir, ENDLESS, "slurm.container=env IN_CONTAINER=yes"),
        "--nodes=2",
        "--gpus-per-node=1",
    )
    job = cluster.submit(*arguments, MLFLOW_TRACKING_PASSWORD="s3cret")
    cluster.past(job, run_dir, 2)
    ranks = cluster.ranks()
    for rank in ranks.values():
        assert rank.environ().items() >= {"CUDA_VISIBLE_DEVICES": "1", "IN_CONTAINER": "yes"}.items()
    assert not any("s3cret" in shlex.join(process.cmdline()) for process in cluster.processes())
    report = json.loads(cluster.run(*INTROFACTOR, "status", run_dir, "--json").stdout)
    assert (report["state"], report["job"]["id"], report["job"]["state"]) == ("running", job, "RUNNING")

    ranks[1].kill()
    assert cluster.wait(job) == "FAILED"
    assert all(map(is_gone, ranks.values()))
    assert "task 1: Killed" in next(line for line in log(run_dir).splitlines() if "error" in line)


@pytest.mark.parametrize("task", ["lm", pytest.param("kg", marks=pytest.mark.long)])
def test_a_shipped_script_requeues_ahead_of_its_time_limit(cluster, settings, tmp_path, task):
    run_dir = tmp_path / "run"
    recipe, *overrides = settings(task, run_dir, ENDLESS)
    script = Path(__file__).parents[2] / "slurm" / f"{task}.sbatch"
    small = "--ntasks-per-node=1", "--gpus-per-node=1", "--cpus-per-task=1", "--time=1", "--parsable"
    job = cluster.run("sbatch", *small, script, *overrides, cwd=tmp_path, CONFIG=recipe).stdout.strip()
    output = tmp_path / f"slurm-{job}.out"
    wait_for(lambda: output.exists() and "The stop came from the time limit" in output.read_text(), "the stop")
    cluster.past(job, run_dir, saved_steps(run_dir)[-1] + 1)
    assert cluster.field(job, "RestartCnt") == "1"


@pytest.mark.long
def test_a_job_that_saves_within_its_grace_time_is_requeued(cluster, settings, tmp_path):
    run_dir = tmp_path / "run"
    cluster.run("scontrol", "create", "PartitionName=graceful", "Nodes=ALL", "PriorityTier=1", "GraceTime=200")
    job = cluster.submit(*settings("kg", run_dir, ENDLESS), *TWO_NODES, "--partition=graceful")
    cluster.past(job, run_dir, 2)
    rank = signal_ranks(cluster, *URGENT)
    wait_for(lambda: is_gone(rank), "the pre-empted ranks to end")
    cluster.past(job, run_dir, last_step(run_dir) + 1)
    assert f"Requeueing job {job}" in log(run_dir)


@pytest.mark.long
def test_plain_srun_requeues_itself_on_sigusr1_but_not_on_sigterm(cluster, settings, tmp_path):
    run_dir = tmp_path / "run"
    command = shlex.join(["srun", *INTROFACTOR, "train", *settings("kg", run_dir, ENDLESS)])
    job = cluster.run("sbatch", "--nodes=2", "--parsable", f"--wrap={command}", cwd=tmp_path).stdout.strip()
    cluster.past(job, run_dir, 2)
    rank = signal_ranks(cluster, "scancel", "--signal=USR1", job)
    wait_for(lambda: is_gone(rank), "the ranks to end")
    cluster.past(job, run_dir, last_step(run_dir) + 2)
    signal_ranks(cluster, "scancel", "--signal=TERM", job)
    assert cluster.wait(job) == "COMPLETED"
    assert cluster.field(job, "RestartCnt") == "1"
    assert saved_steps(run_dir)[-1] == last_step(run_dir)
