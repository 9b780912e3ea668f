"""Real processes for the launcher's tests: commands, the two-node SLURM, and the runs that they leave."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
INTROFACTOR = (sys.executable, "-m", "introfactor")
PROBE = (sys.executable, Path(__file__).with_name("probe.py"))
LOCAL_SLURM = Path(__file__).with_name("local-slurm")
PATIENCE = 300


def environment(**extra):
    return os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""} | extra


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


@contextmanager
def started(*command, cwd=None, **env):
    """A process in a group of its own, all of which is gone after the block."""
    with subprocess.Popen(
        list(map(str, command)),
        env=environment(**env),
        cwd=cwd,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finish(process, ok=True):
    """Wait for the process and all that hold its pipes, and check whether it succeeded."""
    out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode == 0) == ok, f"{process.args} exited with {process.returncode}:\n{out}\n{err}"
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run(*command, ok=True, **options):
    with started(*command, **options) as process:
        return finish(process, ok)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def ranks_under(pid):
    """The training processes below one of our own, by rank."""
    return _by_rank(psutil.Process(pid).children(recursive=True))


def _by_rank(processes):
    ranks = {}
    for process in processes:
        with suppress(psutil.Error):
            variables = process.environ()
            rank = variables.get("RANK", variables.get("SLURM_PROCID") if "SLURM_STEP_ID" in variables else None)
            if rank is not None and "train" in process.cmdline():
                ranks[int(rank)] = process
    return ranks


@dataclass
class Cluster:
    folder: Path

    def on(self, host):
        return LOCAL_SLURM, "exec", self.folder, host

    def run(self, *command, host="head", **options):
        return run(*self.on(host), *command, **options)

    def submit(self, *arguments, **options):
        return self.run(*INTROFACTOR, "submit", *arguments, **options).stdout.strip()

    def field(self, job, name):
        return self.run("squeue", "-h", "--states=all", f"--jobs={job}", f"--Format={name}:").stdout.strip()

    def wait(self, job):
        """The state in which the job ends."""

        def ended():
            time.sleep(0.3)
            state = self.field(job, "State")
            return state if state in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT") else None

        return wait_for(ended, f"job {job} to end")

    def past(self, job, run_dir, step):
        ended = rf"^JobId={job} .* JobState=(FAILED|CANCELLED|COMPLETED)"
        past(run_dir, step, lambda: re.search(ended, (self.folder / "log" / "jobs.log").read_text(), re.MULTILINE))

    def processes(self):
        inits = [int((self.folder / "run" / f"{host}.pid").read_text().split()[0]) for host in ("node1", "node2")]
        return [process for init in inits for process in psutil.Process(init).children(recursive=True)]

    def ranks(self):
        return _by_rank(self.processes())

    def clear(self):
        self.run("scancel", f"--user={os.getuid()}")
        wait_for(lambda: not self.run("squeue", "-h").stdout, "an empty queue")


def losses(run_dir):
    """(step, loss) of every whole training line."""
    path = run_dir / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [(line["step"], line["loss"]) for line in map(json.loads, lines) if "grad_norm" in line]


def last_step(run_dir):
    return max((step for step, _ in losses(run_dir)), default=0)


def saved_steps(run_dir):
    return sorted(int(folder.name.removeprefix("step-")) for folder in run_dir.glob("checkpoints/step-*"))


def tensors(run_dir, step):
    from introfactor.runs.checkpoints import read_all

    return read_all(run_dir / "checkpoints" / f"step-{step:08d}")


def assert_same_end(run_dir, unbroken):
    """Each step logged once, with the same loss, and every saved tensor equal to the bit."""
    assert losses(run_dir) == losses(unbroken)
    ours, theirs = (tensors(folder, last_step(unbroken)) for folder in (run_dir, unbroken))
    assert ours.keys() == theirs.keys()
    assert ours
    assert [name for name in ours if not ours[name].equal(theirs[name])] == []


def past(run_dir, step, has_ended):
    wait_for(lambda: has_ended() or last_step(run_dir) >= step, f"step {step} of {run_dir}")
    assert last_step(run_dir) >= step, f"{run_dir} ended before step {step}"


@contextmanager
def paused(rank):
    """Hold a run still by suspending one of its ranks, so that it cannot end before a slow signal reaches it."""
    rank.suspend()
    try:
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            rank.resume()


def has_signal_waiting(process):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(status["ShdPnd"], 16) != 0
