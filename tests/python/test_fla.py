"""The functions of flash-linear-attention, and Qwen3-Next with them."""

import copy

import pytest
import torch
from attnc import fla
from torch.nn.functional import normalize, softplus
from torch.testing import assert_close


def recurrence(q, k, v, g, beta, state):
    """One sequence, whose gate is [time, heads, 1 or key_dim]."""
    outs = []
    for t in range(len(q)):
        state = state * g[t, ..., None].exp()
        found = (k[t, ..., None] * state).sum(1)
        written = v[t] if beta is None else beta[t, :, None] * (v[t] - found)
        state = state + k[t, ..., None] * written[:, None]
        outs.append((q[t, ..., None] * state).sum(1) / q.size(-1) ** 0.5)
    return torch.stack(outs), state


def drawn(*shapes):
    torch.manual_seed(0)
    return [torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def test_packed_sequences_train_as_each_would_alone():
    inputs = drawn(*[(1, 90, 2, 8)] * 3, (1, 90, 2), (1, 90, 2), (2, 2, 8, 8))
    q, k, v, g, beta, state = inputs
    ours = fla.chunk_gated_delta_rule(
        q,
        k,
        v,
        -g,
        beta,
        None,
        state,
        True,
        use_qk_l2norm_in_kernel=True,
        cu_seqlens=torch.tensor([0, 70, 90]),
    )
    tokens = [x[0] for x in (normalize(q, dim=-1), normalize(k, dim=-1), v, -g[..., None], beta)]
    parts = [
        recurrence(*(x[run] for x in tokens), state[b]) for b, run in enumerate([slice(70), slice(70, 90)])
    ]
    theirs = torch.cat([out for out, _ in parts])[None], torch.stack([last for _, last in parts])
    assert_close(ours, theirs, atol=1e-5, rtol=1e-5)
    seeds = [torch.randn_like(x) for x in ours]
    found, wanted = (torch.autograd.grad(results, inputs, seeds) for results in (ours, theirs))
    assert_close(found, wanted, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_gates_for_each_channel_can_be_computed_on_the_way():
    q, k, v, raw, logits, state, log_rate, bias = drawn(*[(1, 9, 2, 4)] * 4, (1, 9, 2), (1, 2, 4, 4), 2, 8)
    g = -log_rate.exp()[:, None] * softplus(raw + bias.view(2, 4))
    out, last = fla.chunk_kda(
        *(q, k, v, raw, logits),
        initial_state=state.mT.contiguous(),
        output_final_state=True,
        state_v_first=True,
        use_gate_in_kernel=True,
        use_beta_sigmoid_in_kernel=True,
        A_log=log_rate,
        dt_bias=bias,
    )
    assert_close((out[0], last[0].mT), recurrence(q[0], k[0], v[0], g[0], logits[0].sigmoid(), state[0]))
    out, last = fla.chunk_gla(q, k, v, g)
    assert last is None
    assert_close(out[0], recurrence(q[0], k[0], v[0], g[0], None, 0 * state[0])[0])


def test_what_cannot_be_honoured_is_refused():
    x = torch.zeros(1, 2, 1, 4)
    with pytest.raises(NotImplementedError, match="'gv'"):
        fla.fused_recurrent_gated_delta_rule(x, x, x, gv=x)
    with pytest.raises(ValueError, match="'g' has the shape"):
        fla.chunk_gla(x, x, x, x[..., 0])


def test_qwen3_next_takes_the_same_training_steps_and_generates_the_same(monkeypatch):
    from transformers.models.qwen3_next import modeling_qwen3_next as qwen

    torch.manual_seed(0)
    config = qwen.Qwen3NextConfig(
        vocab_size=50,
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        num_attention_heads=2,
        head_dim=8,
        num_experts=0,
        linear_num_key_heads=1,
        linear_num_value_heads=2,
        linear_key_head_dim=8,
        linear_value_head_dim=8,
    )
    first, tokens = qwen.Qwen3NextForCausalLM(config), torch.randint(50, (2, 70))

    def train():
        model = copy.deepcopy(first)
        optimiser = torch.optim.SGD(model.parameters(), lr=0.5)
        for _ in range(3):
            optimiser.zero_grad()
            model(tokens, labels=tokens, use_cache=False).loss.backward()
            optimiser.step()
        return model.state_dict(), model.eval().generate(tokens[:1, :9], max_new_tokens=3, do_sample=False)

    theirs = train()
    for name in ("torch_chunk_gated_delta_rule", "torch_recurrent_gated_delta_rule"):
        monkeypatch.setattr(qwen, name, None)
    fla.patch_transformers()
    assert_close(train(), theirs, atol=2e-5, rtol=1e-4)
