"""Stops and kills on one machine lose nothing."""

import json
import os
import random
import signal
import time

import pytest

from introfactor.launcher.ports import reserve_port
from tests.launcher.conftest import STEPS
from tests.launcher.harness import (
    BIN,
    INTROFACTOR,
    assert_same_end,
    finish,
    is_gone,
    last_step,
    past,
    paused,
    ranks_under,
    run,
    saved_steps,
    started,
    wait_for,
)

STOPS = {
    "SIGUSR1": lambda parent, run_dir: ranks_under(parent.pid)[1].send_signal(signal.SIGUSR1),
    "SIGTERM": lambda parent, run_dir: parent.terminate(),
    "Ctrl-C": lambda parent, run_dir: os.killpg(parent.pid, signal.SIGINT),
    "the STOP file": lambda parent, run_dir: (run_dir / "STOP").touch(),
}


def status(run_dir):
    return json.loads(run(*INTROFACTOR, "status", run_dir, "--json").stdout)


def test_every_kind_of_stop_saves_and_the_run_ends_as_if_unbroken(settings, local_run, tmp_path):
    run_dir = tmp_path / "run"
    train = *INTROFACTOR, "train", *settings("kg", run_dir), "--ranks", 2
    for reason, stop in STOPS.items():
        before = last_step(run_dir)
        with started(*train) as parent:
            past(run_dir, before + 2, lambda: parent.poll() is not None)
            with paused(ranks_under(parent.pid)[0]):
                assert status(run_dir)["state"] == "running"
                stop(parent, run_dir)
                time.sleep(0.3)  # the STOP file is looked for five times a second
            log = finish(parent).stderr
        assert log.count(f"The stop came from {reason}.") == 1
        assert saved_steps(run_dir)[-1] == last_step(run_dir) < STEPS
        assert status(run_dir).items() >= {"state": "stopped", "step": last_step(run_dir), "steps": STEPS}.items()
    run(*train)
    assert_same_end(run_dir, local_run("kg", 2))
    rows = dict(line.split(maxsplit=1) for line in run(*INTROFACTOR, "status", run_dir).stdout.splitlines())
    assert (rows["state"], rows["step"]) == ("finished", f"{STEPS} of {STEPS}")
    assert rows["best"].startswith("mrr")


def test_deepspeed_and_torchrun_continue_the_same_run(settings, local_run, tmp_path):
    run_dir = tmp_path / "run"
    train = "introfactor", "train", *settings("kg", run_dir)
    with reserve_port() as port:
        with started(BIN / "deepspeed", "--num_gpus", 2, "--master_port", port, "--module", *train) as wrapper:
            past(run_dir, 2, lambda: wrapper.poll() is not None)
            with paused(ranks_under(wrapper.pid)[0]):
                wrapper.terminate()
                wrapper.wait()
            assert "The stop came from SIGTERM" in finish(wrapper, ok=False).stderr
        assert saved_steps(run_dir) == [last_step(run_dir)] != [STEPS]
        run(BIN / "torchrun", "--nproc-per-node", 2, "--master-port", port, "-m", *train)
    assert_same_end(run_dir, local_run("kg", 2))


def kill_at(moment, train, run_dir):
    """SIGKILL one rank or all, at a seeded point of a step or a save. Returns whether a save was cut short."""
    draw = random.Random(moment)
    leftovers = set(run_dir.glob("checkpoints/.*"))

    def unfinished_saves():
        return set(run_dir.glob("checkpoints/.*")) - leftovers

    with started(*train) as parent:
        past(run_dir, last_step(run_dir) + draw.randint(1, 3), lambda: parent.poll() is not None)
        ranks = ranks_under(parent.pid)
        if moment % 2:
            time.sleep(draw.uniform(0, 0.03))
        else:
            while not unfinished_saves():
                assert parent.poll() is None
            time.sleep(draw.choice([0, 0, 0.001, 0.003]))
        victim = draw.choice([0, 1, "all"])
        os.killpg(parent.pid, signal.SIGKILL) if victim == "all" else ranks[victim].kill()
        finish(parent, ok=False)
        wait_for(lambda: all(map(is_gone, ranks.values())), "the other ranks to end")
    assert status(run_dir)["state"] in ("killed", "failed")
    return bool(unfinished_saves())


@pytest.mark.parametrize(
    ("task", "moments"),
    [
        ("kg", range(3)),
        pytest.param("kg", range(3, 11), marks=pytest.mark.long),
        pytest.param("lm", range(11, 20), marks=pytest.mark.long),
    ],
    ids=["kg-few", "kg-rest", "lm"],
)
def test_sigkill_always_leaves_a_run_that_resumes_to_the_same_end(settings, local_run, tmp_path, task, moments):
    run_dir = tmp_path / "run"
    train = *INTROFACTOR, "train", *settings(task, run_dir), "--ranks", 2
    inside_saves = [kill_at(moment, (*train, "train.checkpoint_every=2"), run_dir) for moment in moments]
    print(f"{sum(inside_saves)} of {len(moments)} kills cut a save short")
    run(*train)
    assert_same_end(run_dir, local_run(task, 2))
