"""What `submit` writes, and what it refuses."""

import subprocess
from pathlib import Path

import pytest

from tests.launcher.harness import INTROFACTOR, run

SHIPPED = Path(__file__).parents[2] / "slurm"


def dry_run(tmp_path, *arguments, **options):
    return run(*INTROFACTOR, "submit", *arguments, "--dry-run", cwd=tmp_path, **options)


def directives(script):
    return {line.removeprefix("#SBATCH ") for line in script.splitlines() if line.startswith("#SBATCH")}


def test_a_dry_run_prints_the_script_and_changes_nothing(tmp_path):
    options = "--nodes=4", "--gpus-per-node=8", "--time=2:00:00", "--sbatch=exclusive", "--sbatch=--constraint=[a|b]"
    done = dry_run(tmp_path, "kg-demo", *options, "--setup=module load cuda", HF_TOKEN="s3cret")
    wanted = {"--nodes=4", "--ntasks-per-node=8", "--gpus-per-node=8", "--exclusive", "--constraint=[a|b]", "--requeue"}
    assert directives(done.stdout) >= wanted | {"--time=2:00:00"}
    assert directives(done.stderr) & wanted == set()
    assert "--ranks 32" in done.stderr
    assert done.stdout.index("module load cuda") < done.stdout.index("introfactor launch")
    assert "s3cret" not in done.stdout + done.stderr
    subprocess.run(["bash", "-n"], input=done.stdout, text=True, check=True)
    assert list(tmp_path.iterdir()) == []


def test_flags_win_over_overrides_and_those_over_the_profile(tmp_path):
    profiles = tmp_path / "introfactor" / "clusters"
    profiles.mkdir(parents=True)
    (profiles / "default.yaml").write_text((SHIPPED / "profile.yaml").read_text())
    (profiles / "other.yaml").write_text("slurm:\n  partition: elsewhere\n")
    arguments = "lm-demo", "slurm.account=mine", "slurm.options.mem=null", "slurm.time=9", "--gpus-per-node=1"
    done = dry_run(tmp_path, *arguments, "--time=5", XDG_CONFIG_HOME=str(tmp_path))
    assert directives(done.stdout) >= {"--partition=gpu", "--account=mine", "--time=5", "--cpus-per-task=8"}
    assert "--mem" not in done.stdout
    assert directives(done.stderr) >= {"--partition=cpu", "--account=mine", "--mem=64G"}
    other = dry_run(tmp_path, *arguments, "--profile=other", XDG_CONFIG_HOME=str(tmp_path))
    assert "--partition=elsewhere" in directives(other.stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--nodes=3", "--gpus-per-node=1", "parallel.model_parallel_size=2"], "does not divide 3 rank"),
        ([], "either --gpus-per-node"),
        (["--gpus-per-node=1", "--sbatch=nodes=2"], "use --nodes"),
        (["--gpus-per-node=1", "--sbatch=-N2"], "not a long option"),
        (["--gpus-per-node=1", "--account=a\nb"], "line break"),
        (["--gpus-per-node=1", "--profile=nowhere"], "neither a file nor a profile"),
    ],
)
def test_mistakes_are_refused(tmp_path, arguments, message):
    log = dry_run(tmp_path, "lm-demo", *arguments, ok=False).stderr
    assert message in log
    assert len(log.splitlines()) == 1


def test_a_job_that_slurm_refuses_leaves_nothing(cluster, settings, tmp_path):
    arguments = *settings("kg", tmp_path / "run"), "--gpus-per-node=1", "--sbatch=constraint=nonesuch"
    assert "sbatch failed" in cluster.run(*INTROFACTOR, "submit", *arguments, ok=False).stderr
    assert cluster.run("squeue", "-h").stdout == ""
    assert list(tmp_path.iterdir()) == []


def test_a_queued_run_is_reported_and_not_submitted_twice(cluster, settings, tmp_path):
    arguments = *settings("kg", tmp_path / "run"), "--ranks-per-node=1", "--sbatch=begin=now+1hour"
    job = cluster.submit(*arguments)
    assert f"job {job} is already queued" in cluster.run(*INTROFACTOR, "submit", *arguments, ok=False).stderr
    report = cluster.run(*INTROFACTOR, "status", tmp_path / "run").stdout
    assert "queued" in report
    assert f"{job} PENDING" in report


@pytest.mark.parametrize("name", ["back\\slash %j", "100%j #1"])
def test_bad_data_fails_the_cpu_job_and_the_gpus_are_never_taken(cluster, tmp_path, name):
    (tmp_path / "graph.tsv").write_text("a\tr\tb\nc\tr\n")
    arguments = "kg-demo", "data.path=graph.tsv", f"run_dir={name}", "cache_dir=cache", "--gpus-per-node=1"
    assert cluster.wait(cluster.submit(*arguments, cwd=tmp_path)) == "CANCELLED"
    assert "graph.tsv" in (tmp_path / name / "slurm" / "prepare.log").read_text()
    assert not (tmp_path / name / "slurm" / "train.log").exists()


def test_status_of_a_folder_that_is_no_run(tmp_path):
    assert "is not a run" in run(*INTROFACTOR, "status", tmp_path, ok=False).stderr
