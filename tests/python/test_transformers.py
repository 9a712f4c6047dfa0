"""Whole models, with "attnc" in place of "sdpa"."""

import attnc
import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3NextConfig
from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextGatedDeltaNet

PROMPTS = ["The harbour lights came on one by one, and the last ferry", "Three apples"]


@pytest.fixture(scope="module", params=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def loaded(request):
    tokenizer = AutoTokenizer.from_pretrained(request.param, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return AutoModelForCausalLM.from_pretrained(
        request.param, attn_implementation="attnc", dtype=torch.float32
    ), tokenizer


def kernels_asked_for():
    return sum(attnc.cache_info()[way] for way in ("compilations", "memory_hits", "disk_hits"))


def test_greedy_tokens_and_training_losses_are_the_same(loaded):
    model, tokenizer = loaded
    alone, padded = (
        tokenizer(prompts, padding=True, return_tensors="pt") for prompts in (PROMPTS[:1], PROMPTS)
    )
    learned = [weight for name, weight in model.named_parameters() if "attn" in name]
    start = [weight.detach().clone() for weight in learned]
    # The last padding token predicts the first real one, from a row that sees nothing.
    labels = padded.input_ids.masked_fill(padded.attention_mask.cumsum(1) < 2, -100)

    def run(implementation):
        model.set_attn_implementation(implementation)
        with torch.no_grad():
            torch._foreach_copy_(learned, start)
        tokens = [
            model.generate(**batch, max_new_tokens=12, do_sample=False).tolist() for batch in (alone, padded)
        ]
        optimiser, losses = torch.optim.SGD(learned, lr=1e-3), []
        for _ in range(3):
            optimiser.zero_grad()
            loss = model(**padded, labels=labels).loss
            loss.backward(inputs=learned)
            optimiser.step()
            losses.append(loss.detach())
        return tokens, torch.stack(losses)

    before = kernels_asked_for()
    (tokens, losses), (wanted_tokens, wanted_losses) = run("attnc"), run("sdpa")
    assert kernels_asked_for() > before
    assert tokens == wanted_tokens
    assert losses[-1] < losses[0]
    assert_close(losses, wanted_losses, atol=1e-4, rtol=1e-4)


def test_gated_delta_net_is_the_mixer_of_qwen3_next():
    """At the real widths, with random weights: a prompt, then single tokens from its state."""
    config = Qwen3NextConfig(num_hidden_layers=1)
    layer, x = Qwen3NextGatedDeltaNet(config, 0).eval(), torch.randn(1, 70, config.hidden_size)
    mixer = attnc.compile(
        "gated_delta_net",
        key_heads=config.linear_num_key_heads,
        key_dim=config.linear_key_head_dim,
        l2norm=True,
    )
    parts, state = [], {}
    with torch.no_grad():
        for part in x.split([67, 1, 1, 1], 1):
            q, k, v, z, b, a = layer.fix_query_key_value_ordering(
                layer.in_proj_qkvz(part), layer.in_proj_ba(part)
            )
            mixed = mixer(
                qkv=torch.cat([t.flatten(2) for t in (q, k, v)], -1).mT,
                conv_weight=layer.conv1d.weight,
                gate=-layer.A_log.exp() * torch.nn.functional.softplus(a + layer.dt_bias),
                beta=b.sigmoid(),
                **state,
            )
            state = {name: mixed[f"next_{name}"] for name in ("state", "conv_state")}
            parts.append(layer.out_proj(layer.norm(mixed["out"], z).flatten(2)))
        assert_close(torch.cat(parts, 1), layer(x), atol=1e-4, rtol=1e-4)
