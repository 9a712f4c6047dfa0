"""Two processes on loopback, against one."""

import os
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from attnc.torch import ring_attention
from formulas import attend, positions, qkv, scores_of
from torch.testing import assert_close


def run_rank(rank, meeting_place):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{meeting_place}", timedelta(minutes=2), world_size=2, rank=rank)
    torch.manual_seed(0)
    for is_causal, lengths in (False, [20, 20]), (True, [17, 23]):
        whole, seed = qkv(queries=40, keys=40), torch.randn(2, 4, 40, 16).double()
        i, j = positions(*whole[:2])
        wanted = attend(scores_of(*whole[:2]), whole[2], j <= i if is_causal else None)
        wanted = wanted, *torch.autograd.grad(wanted, whole, seed)

        *own, own_seed = (x.detach().split(lengths, 2)[rank].requires_grad_() for x in (*whole, seed))
        found = ring_attention(*own, is_causal=is_causal)
        found = found, *torch.autograd.grad(found, own, own_seed)
        assert_close(found, tuple(x.split(lengths, 2)[rank] for x in wanted))
    with pytest.raises(ValueError, match="only lengths may differ"):
        ring_attention(*qkv(width=8 + rank))
    dist.destroy_process_group()


def test_two_ranks_match_one_process_forward_and_backward(tmp_path):
    ranks = torch.multiprocessing.spawn(run_rank, (tmp_path / "store",), nprocs=2, join=False)
    while not ranks.join():
        pass
    assert [process.exitcode for process in ranks.processes] == [0, 0]
