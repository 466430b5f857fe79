"""Which GPUs there are targets for, and which one is here."""

import torch
from attnc.lowering.targets import TARGETS
from attnc.runtime.scheduler import Scheduler
from attnc.tools.attn_gen import generate

AMD = [name for name, target in TARGETS.items() if target.is_amd]


def nvidia_capability():
    """That of the GPU. On AMD it is (0, 0), where torch would call a gfx90a (9, 0)."""
    return (0, 0) if torch.version.hip else torch.cuda.get_device_capability()


def arch_of(device):
    return Scheduler(generate([])).target(torch.device(device)).name
