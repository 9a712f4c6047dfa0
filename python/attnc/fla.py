"""Linear attention with the names, arguments and meaning that it has in `fla.ops`, on a CPU or a GPU.

Tokens are [batch, time, heads, width], gates are the logs of the decays, and each function gives the
output and the last state, or None for that unless `output_final_state` is set.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from attnc.torch._function import function

__all__ = [
    "chunk_gated_delta_rule",
    "chunk_gla",
    "chunk_kda",
    "fused_recurrent_gated_delta_rule",
    "patch_transformers",
]

Result = tuple[Tensor, Tensor | None]

_ATTEND = {l2norm: function("linear_attention", l2norm=l2norm) for l2norm in (False, True)}


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    gate: Tensor | None,
    beta: Tensor | None,
    scale: float | None,
    state: Tensor | None,
    wants_state: bool,
    l2norm: bool,
    v_first: bool,
    offsets: Tensor | None,
) -> Result:
    if v_first and state is not None:
        state = state.mT
    results = _ATTEND[bool(l2norm)](
        q=q, k=k, v=v, gate=gate, beta=beta, state=state, offsets=offsets, scale=scale
    )
    last = results["next_state"].mT if v_first else results["next_state"]
    return results["out"], last.contiguous() if wants_state else None


def _require_unused(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise NotImplementedError(f"attnc.fla does not support '{name}'")


def _require_rank(name: str, gate: Tensor, rank: int) -> None:
    if gate.dim() != rank:
        wanted = "[batch, time, heads]" if rank == 3 else "[batch, time, heads, key_dim]"
        raise ValueError(f"'{name}' has the shape {list(gate.shape)}, but it must be {wanted}")


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _share(beta: Tensor, is_logit: bool, doubles: bool) -> Tensor:
    if doubles and not is_logit:
        raise ValueError("'allow_neg_eigval' needs 'use_beta_sigmoid_in_kernel'")
    return _widened(beta).sigmoid() * (2 if doubles else 1) if is_logit else beta


def _log_decay(
    raw: Tensor, log_rate: Tensor | None, bias: Tensor | None, lower_bound: float | None = None
) -> Tensor:
    raw = _widened(raw) if bias is None else _widened(raw) + bias.reshape(raw.shape[2:])
    rate = 1.0 if log_rate is None else _widened(log_rate).exp().reshape(-1, *[1] * (raw.dim() - 3))
    return -rate * softplus(raw) if lower_bound is None else lower_bound * torch.sigmoid(rate * raw)


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    *,
    transpose_state_layout: bool = False,
) -> Result:
    """The gated delta rule. `g` decays a head's whole state, and `gk` each channel of its keys."""
    _require_unused(gv=gv)
    if g is not None:
        _require_rank("g", g, 3)
    if use_gate_in_kernel:
        if g is None or A_log is None:
            raise ValueError("'use_gate_in_kernel' needs 'g' and 'A_log'")
        g = _log_decay(g, A_log, dt_bias)
    if gk is not None:
        _require_rank("gk", gk, 4)
        g = gk if g is None else _widened(gk) + g[..., None]
    if beta is None:
        beta = v.new_ones(()).expand(v.shape[:3])
    beta = _share(beta, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    v_first = state_v_first or transpose_state_layout
    return _attend(
        q,
        k,
        v,
        g,
        beta,
        scale,
        initial_state,
        output_final_state,
        use_qk_l2norm_in_kernel,
        v_first,
        cu_seqlens,
    )


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: object = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    chunk_size: int = 64,
    transpose_state_layout: bool = False,
) -> Result:
    """The gated delta rule. The compiler chooses between steps and chunks, whichever name is called."""
    _require_unused(cp_context=cp_context, return_intermediate_states=return_intermediate_states)
    return fused_recurrent_gated_delta_rule(
        q,
        k,
        v,
        g,
        beta=beta,
        scale=scale,
        initial_state=initial_state,
        output_final_state=output_final_state,
        use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
        use_gate_in_kernel=use_gate_in_kernel,
        A_log=A_log,
        dt_bias=dt_bias,
        use_beta_sigmoid_in_kernel=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=state_v_first or transpose_state_layout,
        cu_seqlens=cu_seqlens,
    )


def chunk_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    cp_context: object = None,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    *,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    chunk_size: int = 64,
    transpose_state_layout: bool = False,
) -> Result:
    """Kimi Delta Attention: the delta rule with a decay for each channel of the keys."""
    _require_unused(cp_context=cp_context, return_intermediate_states=return_intermediate_states)
    _require_rank("g", g, 4)
    if use_gate_in_kernel:
        if safe_gate and lower_bound is None:
            raise ValueError("'safe_gate' needs 'lower_bound' when the gate is computed here")
        g = _log_decay(g, A_log, dt_bias, lower_bound)
    return fused_recurrent_gated_delta_rule(
        q,
        k,
        v,
        gk=g,
        beta=beta,
        scale=scale,
        initial_state=initial_state,
        output_final_state=output_final_state,
        use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
        use_beta_sigmoid_in_kernel=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=state_v_first or transpose_state_layout,
        cu_seqlens=cu_seqlens,
    )


def chunk_gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    return_intermediate_states: bool = False,
) -> Result:
    """Gated linear attention, with a decay for each channel of the keys."""
    _require_unused(return_intermediate_states=return_intermediate_states)
    _require_rank("g", g, 4)
    return _attend(
        q, k, v, g, None, scale, initial_state, output_final_state, False, state_v_first, cu_seqlens
    )


def _for_transformers(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
    **for_other_layers: Any,
) -> Result:
    l2norm = use_qk_l2norm_in_kernel
    return _attend(
        query, key, value, g, beta, None, initial_state, output_final_state, l2norm, False, cu_seqlens
    )


def patch_transformers() -> None:
    """Has every Qwen3-Next model of transformers run its gated delta rule here, loaded already or not."""
    from transformers.models.qwen3_next import modeling_qwen3_next

    for name in ("torch_chunk_gated_delta_rule", "torch_recurrent_gated_delta_rule"):
        setattr(modeling_qwen3_next, name, _for_transformers)
