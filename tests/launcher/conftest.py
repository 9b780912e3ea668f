import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.launcher.harness import INTROFACTOR, LOCAL_SLURM, Cluster, run

STEPS = 400
TASKS = {
    "kg": ["kg-demo", "model.dim=16", "train.batch_size=64"],
    "lm": ["lm-demo", "model.dim=32", "model.layers=1", "model.context=16", "train.batch_size=4"],
}


@pytest.fixture(scope="session")
def settings(tmp_path_factory):
    """The arguments for a tiny run of a task."""
    cache = tmp_path_factory.mktemp("cache")

    def arguments(task, run_dir, *more):
        common = [f"train.steps={STEPS}", "train.log_every=1", "train.precision=fp32", "train.eval_every=null"]
        return [*TASKS[task], *common, "launch.threads=1", f"cache_dir={cache}", f"run_dir={run_dir}", *more]

    return arguments


@pytest.fixture(scope="session")
def local_run(settings, tmp_path_factory):
    """An unbroken run on this machine, made once for each task and number of ranks."""
    folder = tmp_path_factory.mktemp("unbroken")

    def unbroken(task, ranks):
        run_dir = folder / f"{task}-{ranks}"
        if not run_dir.exists():
            run(*INTROFACTOR, "train", *settings(task, run_dir), "--ranks", ranks)
        return run_dir

    return unbroken


@pytest.fixture(scope="session")
def slurm():
    if os.geteuid() != 0:
        pytest.skip("the two-node SLURM needs root, for its network namespaces")
    for tool in ("slurmctld", "slurmd", "munged", "ip"):
        if not shutil.which(tool, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"):
            pytest.skip(f"the two-node SLURM needs {tool}: apt-get install slurm-wlm munge iproute2")
    # Not under pytest's folder: munge wants a short path that everyone can enter.
    folder = Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp"))
    run(LOCAL_SLURM, "up", folder)
    yield Cluster(folder)
    run(LOCAL_SLURM, "down", folder)
    shutil.rmtree(folder)


@pytest.fixture
def cluster(slurm):
    """The SLURM cluster, with no job left on it afterwards."""
    yield slurm
    slurm.clear()


@pytest.fixture(scope="session", autouse=True)
def no_default_profile(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield
