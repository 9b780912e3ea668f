"""The DeepSpeed config that a task's needs and the user's `deepspeed:` section make."""

from typing import Any

from introfactor.config.common import ZERO_BUCKET
from introfactor.errors import UserError
from introfactor.runs.changes import flatten
from introfactor.tasks.task import EngineNeeds

NEVER_CLIPS = 1e30

# Options that the run's own settings decide, and the setting to use instead. None: it would change the step.
DECIDED_BY = {
    "train_batch_size": "train.batch_size",
    "train_micro_batch_size_per_gpu": "train.micro_batch_size",
    "gradient_accumulation_steps": "train.micro_batch_size",
    "gradient_clipping": "train.clip",
    "bf16.enabled": "train.precision",
    "bfloat16": "train.precision",
    "fp16": "train.precision",
    "amp": "train.precision",
    "torch_autocast": "train.precision",
    "optimizer": "train.learning_rate and its neighbours",
    "scheduler": "train.schedule",
    "activation_checkpointing": "train.activation_checkpointing",
    "compile": "train.compile",
    "tensor_parallel": "parallel.model_parallel_size",
    "sequence_parallel_size": "parallel.sequence_parallel",
    "zero_optimization.stage": "parallel.zero_stage",
    "zero_optimization.cpu_offload": "parallel.offload_optimizer",
    "zero_optimization.offload_optimizer.device": "parallel.offload_optimizer",
    "managed_gradient_accumulation": "train.micro_batch_size",
}


def engine_options(needs: EngineNeeds, batch_size: int, on_gpu: bool, given: dict[str, Any]) -> dict[str, Any]:
    zero: dict[str, Any] = {"stage": needs.zero_stage, "overlap_comm": on_gpu}
    zero["reduce_bucket_size"] = zero["allgather_bucket_size"] = ZERO_BUCKET["cuda" if on_gpu else "cpu"]
    if needs.offload_optimizer:
        zero["offload_optimizer"] = {"device": "cpu", "pin_memory": on_gpu}
    options: dict[str, Any] = {
        # The task cuts the batches and weighs their losses; the engine only counts them.
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": needs.micro_batches,
        # Without ZeRO, the engine takes the norm over split parameters only in order to clip.
        "gradient_clipping": needs.clip or (NEVER_CLIPS if needs.layout and not needs.zero_stage else 0),
        "zero_optimization": zero,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,  # DeepSpeed's own Adam needs a compiler; torch's fused one does not.
        "bf16": {"enabled": needs.bf16, "immediate_grad_update": True, "check_grad_overflow": False},
        "timers": {"throughput": {"enabled": False}},  # They wait for the GPU twice a step.
    }
    if needs.bf16 and needs.micro_batches > 1:
        options["data_types"] = {"grad_accum_dtype": "fp32"}

    # An option may repeat what the settings say.
    agreed = flatten(options) | {"train_batch_size": batch_size, "fp16.enabled": False}
    for key, value in flatten(given).items():
        setting = next((use for option, use in DECIDED_BY.items() if f"{key}.".startswith(f"{option}.")), None)
        if setting is None:
            *parents, name = key.split(".")
            section = options
            for parent in parents:
                section = section.setdefault(parent, {})
            section[name] = value
        elif key not in agreed or agreed[key] != value:
            raise UserError(f"deepspeed.{key} contradicts the config. Remove it, and set {setting} instead.")
    return options
