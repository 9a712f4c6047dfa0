"""Tiny models with random weights: "attnc" against "eager"."""

import copy
import warnings

import attnc.transformers
import pytest
import torch
import transformers
from attnc.transformers._masks import LazyMask
from formulas import attend, qkv, scores_of
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, masking_utils

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
# One width and one count of heads, so that the models share their kernels.
TINY = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2, "intermediate_size": 32}
TEXT = TINY | {"vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 16}
SLIDING = DECODER | {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
TOKENS = torch.randint(3, 64, (2, 12), generator=torch.Generator().manual_seed(0))
LEFT_PADDING = (torch.arange(12) >= torch.tensor([[0], [4]])).long()
PACKED_POSITIONS = torch.tensor([[0, 1, 2, 3, 4, 5, 6, 0, 1, 0, 1, 2]])


def pair(kind, sizes, auto=AutoModelForCausalLM):
    """The weights are large enough for a wrong mask to show."""
    config = AutoConfig.for_model(kind, **sizes)
    eager = auto.from_config(copy.deepcopy(config), attn_implementation="eager").eval()
    with torch.no_grad():
        for weight in eager.parameters():
            if weight.dim() > 1:
                weight.normal_(0, weight[0].numel() ** -0.5)
    ours = auto.from_config(config, attn_implementation="attnc").eval()
    ours.load_state_dict(eager.state_dict())
    return ours, eager


def assert_agree(models, run):
    assert_close(*(run(model) for model in models), **CLOSE)


def padded_logits(model):
    with torch.no_grad():
        return model(TOKENS, attention_mask=LEFT_PADDING).logits[LEFT_PADDING.bool()]


def generated(model, **options):
    options |= {"max_new_tokens": 3, "min_new_tokens": 3, "output_logits": True, "disable_compile": True}
    return model.generate(TOKENS, attention_mask=LEFT_PADDING, return_dict_in_generate=True, **options).logits


def with_gradients(model, result):
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    model.zero_grad()
    (result * torch.linspace(-1, 1, result.numel()).view_as(result)).mean().backward()
    return result, [weight.grad for weight in weights]


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes())
        return result


@pytest.fixture
def no_dense_mask():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "attnc builds a dense mask")
        yield


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [
        ("llama", DECODER),
        ("mistral", DECODER | {"sliding_window": 5}),
        ("gpt_oss", SLIDING | {"num_local_experts": 2, "num_experts_per_tok": 1}),
        (
            "llama4_text",
            DECODER | {"attention_chunk_size": 5, "num_local_experts": 1, "intermediate_size_mlp": 32},
        ),
    ],
)
def test_decoders_match_with_padding_and_both_caches(kind, sizes, no_dense_mask):
    models = pair(kind, sizes)
    assert_agree(models, padded_logits)
    assert_agree(models, generated)
    assert_agree(models, lambda model: generated(model, cache_implementation="static"))


def test_packing_that_transformers_ignores_gets_one_warning():
    model, _ = pair("llama", DECODER)
    for use_cache, positions, count in (
        (True, PACKED_POSITIONS, 1),
        (False, PACKED_POSITIONS, 0),
        (True, None, 0),
    ):
        with warnings.catch_warnings(record=True, action="always") as heard:
            model(TOKENS[:1], position_ids=positions, use_cache=use_cache)
        assert sum("the documents see each other" in str(one.message) for one in heard) == count


@pytest.mark.parametrize("checkpointing", [None, {"use_reentrant": True}, {"use_reentrant": False}])
def test_packed_fine_tuning_has_the_same_gradients(checkpointing, no_dense_mask):
    # GPT-2 gives its layers the mask by position, so the checkpoint saves it.
    models = pair("gpt2", TEXT | dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0))

    def step(model):
        if checkpointing:
            model.gradient_checkpointing_enable(checkpointing)
        logits = model.train()(TOKENS[:1], position_ids=PACKED_POSITIONS, use_cache=False).logits
        return with_gradients(model, logits)

    assert_agree(models, step)


@pytest.mark.parametrize("kind", ["bloom", "xglm", "mpt"])
@pytest.mark.filterwarnings("ignore:attnc builds a dense mask")
def test_models_with_attention_code_of_their_own_keep_their_masks_and_say_so(kind):
    with pytest.warns(UserWarning, match="attnc does not run the attention layers of"):
        models = pair(kind, TEXT)
    assert_agree(models, padded_logits)
    assert_agree(models, generated)


def test_a_model_with_a_class_for_each_implementation_is_refused():
    with pytest.raises(ValueError, match=r"attnc cannot run a model of type 'gpt_neo'.*AttentionInterface"):
        pair("gpt_neo", TEXT | {"attention_types": [[["global", "local"], 1]]})


def test_gemma_4_may_drop_the_queries_whose_logits_are_not_kept(no_dense_mask):
    layers = {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "layer_types": SLIDING["layer_types"] * 2}
    widths = {"global_head_dim": 16, "vocab_size_per_layer_input": 64, "hidden_size_per_layer_input": 8}
    with torch.no_grad():
        assert_agree(
            pair("gemma4_text", SLIDING | layers | widths), lambda m: m(TOKENS, logits_to_keep=3).logits
        )


def test_gpt2_gives_its_attentions():
    models = pair("gpt2", TEXT)
    with torch.no_grad():
        assert len(models[0](TOKENS, output_attentions=True).attentions) == 2
        assert_agree(models, lambda model: model(TOKENS, output_attentions=True).attentions)


@pytest.mark.parametrize(
    ("kind", "sizes", "inputs"),
    [
        ("vit", {"image_size": 16, "patch_size": 4}, {"pixel_values": (2, 3, 16, 16)}),
        (
            "audio-spectrogram-transformer",
            {"max_length": 40, "num_mel_bins": 32},
            {"input_values": (2, 40, 32)},
        ),
    ],
)
def test_vision_and_audio_models_match_with_gradients(kind, sizes, inputs):
    inputs = {name: torch.randn(shape) for name, shape in inputs.items()}
    assert_agree(
        pair(kind, TINY | sizes, AutoModel), lambda m: with_gradients(m, m(**inputs).last_hidden_state)
    )


def test_a_layer_that_does_not_say_whether_it_is_causal_is_not():
    with torch.no_grad():
        assert_agree(pair("splinter", TEXT, AutoModel), lambda model: model(TOKENS).last_hidden_state)


def test_a_compiled_model_has_no_graph_break_and_decodes_with_one_graph():
    ours, eager = pair("mistral", DECODER | {"sliding_window": 5})
    graphs = []

    def count(graph, _):
        graphs.append(graph)
        return graph

    ours.forward = torch.compile(ours.forward, backend=count, fullgraph=True, dynamic=False)
    assert_agree((ours, eager), padded_logits)
    assert len(graphs) == 1
    ours, eager = pair("llama", DECODER)
    ours.forward = torch.compile(ours.forward, backend=count, fullgraph=True, dynamic=False)
    assert_agree((ours, eager), lambda model: generated(model, cache_implementation="static"))
    assert len(graphs) == 3  # A prompt, and a step.


def test_each_query_may_have_its_own_sink():
    q, k, v = qkv(heads=2, dtype=torch.float32)
    sinks = torch.randn(2, 2, 37, 1, requires_grad=True)
    out = attnc.transformers.attention(None, q, k, v, None, sinks=sinks)[0].transpose(1, 2)
    wanted = attend(torch.cat([scores_of(q, k), sinks], -1), torch.nn.functional.pad(v, (0, 0, 0, 1)))
    assert_close(out, wanted, **CLOSE)
    assert_close(*(torch.autograd.grad(x.square().sum(), sinks) for x in (out, wanted)), **CLOSE)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"head_gates": torch.ones(4)}, "the argument 'head_gates'"),
        ({"block_indices": torch.zeros(1)}, "selects keys with 'block_indices'"),
        ({"cu_seq_lens_q": torch.tensor([0, 30, 37, 74])}, "selects keys with 'cu_seq_lens_q'"),
        ({"sliding_window": 4}, "two-sided 'sliding_window'"),
        ({"sinks": torch.ones(4)}, "'sinks' must be"),
    ],
)
def test_an_argument_that_cannot_be_honoured_is_refused(arguments, cause):
    with pytest.raises(ValueError, match=f"attnc cannot run Module: .*{cause}"):
        attnc.transformers.attention(torch.nn.Module(), *qkv(), None, **arguments)


def test_arguments_for_other_parts_of_a_model_pass():
    others = {"token_type_ids": TOKENS * 0, "num_items_in_batch": 24, "head_gates": None}
    with torch.no_grad():
        assert_agree(pair("llama", DECODER), lambda model: model(TOKENS, **others).logits)


MAKERS = [
    masking_utils.create_causal_mask,
    masking_utils.create_sliding_window_causal_mask,
    masking_utils.create_chunked_causal_mask,
    masking_utils.create_bidirectional_mask,
    masking_utils.create_bidirectional_sliding_window_mask,
]


def make_mask(maker, implementation, length, padding=None, past=0, **options):
    config = transformers.LlamaConfig(
        sliding_window=5, attention_chunk_size=4, num_hidden_layers=1, attn_implementation=implementation
    )
    cache = None
    if past:
        cache = transformers.DynamicCache(config=config)
        cache.update(*torch.zeros(2, 2, 1, past, 1), 0)
    embeddings = torch.empty(2, length, 0)
    if "bidirectional" in maker.__name__:
        return maker(config, embeddings, padding, **options)
    return maker(config, embeddings, padding, cache, **options)


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.filterwarnings("ignore:attnc builds a dense mask")
def test_a_mask_reads_as_the_one_of_eager(maker):
    holes, nothing = LEFT_PADDING * (torch.arange(12) != 7), LEFT_PADDING * torch.tensor([[1], [0]])
    cases = [{"length": 12, "padding": x} for x in (None, LEFT_PADDING, LEFT_PADDING.flip(1), holes, nothing)]
    cases += [{"length": 12, "position_ids": PACKED_POSITIONS + 2}]
    cases += [{"length": 12, "or_mask_function": lambda b, h, i, j: j == 9, "padding": holes}]
    if "bidirectional" not in maker.__name__:
        cases += [{"length": count, "past": 12 - count, "padding": LEFT_PADDING} for count in (1, 3)]
    for case in cases:
        ours, eager = (make_mask(maker, name, **case) for name in ("attnc", "eager"))
        if eager is None:
            assert ours is None
            continue
        rows = ours[:, :, -1:, :]
        assert not rows.is_built()
        assert torch.equal(
            rows.conditions.dense(1, ours.size(3), "cpu").expand(rows.shape), eager[:, :, -1:] == 0
        )
        assert torch.equal(ours + 0, eager)


def test_a_mask_that_a_model_edits_is_honoured_with_a_warning():
    q, k, v = qkv(heads=2, queries=12, keys=12, dtype=torch.float32)
    mask = make_mask(masking_utils.create_causal_mask, "attnc", 12)
    with pytest.warns(UserWarning, match="attnc builds a dense mask .* reads the mask itself"):
        mask[:, :, :3, :].fill_(0)
    visible = torch.ones(12, 12).tril().bool() | (torch.arange(12)[:, None] < 3)
    with torch.no_grad():
        out = attnc.transformers.attention(None, q, k, v, mask)[0]
    assert_close(out.transpose(1, 2), attend(scores_of(q, k), v, visible), **CLOSE)


@pytest.mark.parametrize("maker", MAKERS)
def test_a_mask_of_32k_tokens_takes_linear_memory(maker):
    places = torch.arange(2**15)
    padding = places >= torch.tensor([[0], [999]])
    for options in (
        {"padding": padding},
        {"padding": padding & (places != 5)},
        {"position_ids": places[None] % 3000},
    ):
        with LargestTensor() as largest:
            mask = make_mask(maker, "attnc", len(places), **options)
        assert mask is None or isinstance(mask, LazyMask)
        assert largest.size <= 32 * len(places)
