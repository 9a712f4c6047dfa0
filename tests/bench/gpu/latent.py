"""One step of multi-head latent attention, on shuffled pages. It has no peer, only the ceilings."""

from dataclasses import dataclass

import torch
from ours import Problem
from reference import Reference

from gpu.trial import Judge, Trial

KEY_WIDTH, VALUE_WIDTH, PAGE_SIZE = 576, 512, 64


@dataclass(frozen=True)
class Latent:
    heads: int
    counts_bytes: bool  # Rather than flops.
    batch: int = 128
    length: int = 4096
    device: str = "cuda"


def trial(w: Latent) -> Trial:
    with torch.device(w.device):
        q = torch.randn(w.batch, w.heads, KEY_WIDTH, dtype=torch.bfloat16)
        pages = torch.randn(w.batch * w.length // PAGE_SIZE, PAGE_SIZE, KEY_WIDTH, dtype=torch.bfloat16)
        table = torch.randperm(len(pages)).view(w.batch, -1)
        inputs = {
            "q": q,
            "q_offsets": torch.arange(w.batch + 1).int(),
            "kv_pages": pages,
            "page_table": table.int(),
            "kv_lengths": torch.full([w.batch], w.length).int(),
        }

    def make_judge() -> Judge:
        keys = pages[table].flatten(1, 2).double()
        weights = (q.double() @ keys.mT * KEY_WIDTH**-0.5).softmax(-1)
        return Reference({"out": weights @ keys[..., :VALUE_WIDTH]}, "bf16").fault

    flops = 2 * w.batch * w.length * w.heads * (KEY_WIDTH + VALUE_WIDTH)
    problem = Problem("mla", inputs, lambda out: out, {"value_dim": VALUE_WIDTH})
    return Trial(problem, [], make_judge, pages.nbytes if w.counts_bytes else flops)
