"""The formulas of `plan` against the model itself."""

from functools import partial

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from introfactor.config import load_config
from introfactor.models.attention import rotation
from introfactor.models.decoder import Decoder
from introfactor.parallel.world import World
from introfactor.runs import Run
from introfactor.tasks.lm import plan
from introfactor.tasks.lm.task import architecture

SMALL = "data.path=unused model.dim=128 model.layers=1 model.heads=4 model.context=8"


def config_with(settings):
    return load_config("lm", f"{SMALL} {settings}".split())


@pytest.mark.parametrize(
    ("settings", "dtype"),
    [
        ("train.compile=false", torch.float32),
        ("train.compile=false model.context=256", torch.float32),
        ("train.compile=false model.context=800", torch.float32),
        ("train.compile=false model.kv_heads=2 model.paths=2", torch.bfloat16),
        ("train.compile=false model.attention=standard", torch.bfloat16),
        ("train.compile=true model.paths=2", torch.bfloat16),
    ],
)
def test_activations_are_what_a_block_saves(settings, dtype, monkeypatch):
    config, device = config_with(settings), World.alone().device
    model = Decoder(architecture(config.model, 64)).to(device, dtype)
    if config.train.compile:
        # Inductor's choice of what to save, without its code generation.
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager_decomp_partition"))
        model.fuse()
    saved = {}

    def keep(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    context = config.model.context
    tokens = max(64, context)
    x = torch.randn(tokens, 128, dtype=dtype, device=device, requires_grad=True)
    rel_pos = tuple(table.float() for table in rotation(torch.arange(context, device=device), 32))
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        output = model.blocks[0](x, rel_pos, None, None)
    assert output.requires_grad
    for parameter in model.parameters():
        saved.pop(parameter.untyped_storage().data_ptr(), None)
    planned = tokens * plan.saved_per_token(config, dtype.itemsize, device.type == "cuda")
    assert planned == pytest.approx(sum(saved.values()), rel=0.05)


def test_the_linears_flops_are_those_that_torch_counts():
    settings = config_with("model.kv_heads=2").model
    tokens = torch.zeros(2, 8, dtype=torch.int64)
    with FlopCounterMode(display=False) as counter:
        Decoder(architecture(settings, 64))(tokens, tokens).backward()
    attention = 6 * 6 * settings.dim * settings.context
    assert counter.get_flop_counts()["Global"][torch.ops.aten.mm] == 16 * (
        plan.flops_per_token(settings, 64) - attention
    )


def test_steps_and_disk_are_a_real_run_s(runs):
    run = Run(runs.root / "bytes")
    costs = plan.estimate(run.config(), 257, 1000, 2, on_gpu=False)
    written = sum(file.stat().st_size for file in run.checkpoint_folder(50).iterdir())
    assert costs["steps"] == 50
    assert costs["disk"]["checkpoints"] / 4 == pytest.approx(written, rel=0.15)


def memory_with(settings, ranks=8):
    large = "model.dim=4096 model.heads=32 model.layers=32 model.context=2048 train.batch_size=64"
    return plan.estimate(config_with(f"{large} {settings}"), 50_000, 10**9, ranks, on_gpu=True)["memory"]


@pytest.mark.parametrize(
    ("settings", "part", "ratio"),
    [
        ("parallel.zero_stage=2", "gradients", 1 / 8),
        ("parallel.zero_stage=3", "weights", 1 / 8 + 1 / 10.1),
        ("parallel.model_parallel_size=2", "weights", 1 / 2),
        ("parallel.model_parallel_size=2", "optimizer", 1),
        ("train.micro_batch_size=2", "activations", 1 / 4),
        ("train.micro_batch_size=2", "gradients", 2),
        ("train.activation_checkpointing=true", "activations", 1 / 32 + 1 / 34),
        ("parallel.offload_optimizer=true", "optimizer", 0),
        ("deepspeed.zero_optimization.reduce_bucket_size=8388608", "buckets", 1 / 8),
    ],
)
def test_each_setting_changes_its_part_of_memory(settings, part, ratio):
    assert memory_with(settings).get(part, 0) / memory_with("")[part] == pytest.approx(ratio, rel=0.03)
