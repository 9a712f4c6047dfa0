"""FlexAttention's interface, with its functions traced into the language."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, noop_mask

from attnc.torch._function import NO_SETTINGS, call
from attnc.torch._program import PREFIX
from attnc.torch._stand_ins import StandIns
from attnc.torch._tracing import BOOL, INT, REAL, Trace


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | None = None,
    return_lse: bool = False,
    *,
    scale: float | None = None,
    block_mask: Any = None,
    enable_gqa: bool = True,
    kernel_options: Any = None,
) -> Any:
    """Attention over [batch, heads, length, width], which gives `out`, or `out` and the natural `lse`.

    `score_mod(score, b, h, q_idx, kv_idx)` gives a new score, and `mask_mod(b, h, q_idx, kv_idx)` says
    whether a query sees a key. The tensors that they capture are read at each call, and get gradients. No
    mask is built: of a `block_mask`, only its `mask_mod` is used. The last two arguments change nothing.
    """
    if block_mask is not None and mask_mod is not None:
        raise ValueError("give 'mask_mod' or 'block_mask', not both")
    mask_mod = block_mask if block_mask is not None else mask_mod
    if isinstance(mask_mod, BlockMask):
        if mask_mod.mask_mod is noop_mask and not torch.compiler.is_compiling() and mask_mod.sparsity() > 0:
            raise ValueError(
                "this block mask has no 'mask_mod' that describes it; for a table, use the spec block_sparse"
            )
        mask_mod = mask_mod.mask_mod
    if not isinstance(query, Tensor):
        raise TypeError(f"'query' is of type {type(query).__name__}, but it must be a tensor")

    if isinstance(key, Tensor) and isinstance(value, Tensor) and key.size(0) == 1 and query.size(0) != 1:
        key, value = (x.expand(query.size(0), *x.shape[1:]) for x in (key, value))

    trace = Trace(torch.float64 if query.dtype == torch.float64 else torch.float32)
    stand_ins = StandIns(trace, query.device)
    given = stand_ins.tensor_for(trace.add(REAL, "given=score"))
    position = [stand_ins.tensor_for(trace.add(INT, f"given={axis}")) for axis in "bhij"]
    with stand_ins:
        new_score = given if score_mod is None else _result("score_mod", score_mod(given, *position))
        visible = True if mask_mod is None else _result("mask_mod", mask_mod(*position))
    score, mask = trace.value(stand_ins.meaning_of(new_score)), trace.value(stand_ins.meaning_of(visible))
    if mask.kind != BOOL:
        raise TypeError("'mask_mod' must give a condition, not a number")
    trace.add(REAL, "result", score.double())
    trace.add(BOOL, "result", mask)

    arguments: dict[str, Any] = {
        "q": query,
        "k": key,
        "v": value,
        "scale": None if scale is None else float(scale),
    }
    for n, tensor in enumerate(trace.tensors):
        is_narrow = tensor.dtype in (torch.uint8, torch.int16)
        arguments[f"captured{n}"] = (tensor.int() if is_narrow else tensor).to(query.device)
    for n, number in enumerate(trace.numbers):
        arguments[f"number{n}"] = number
    results = call(PREFIX + ";".join(trace.steps), NO_SETTINGS, arguments)
    return (results["out"], results["lse"]) if return_lse else results["out"]


def _result(name: str, result: Any) -> Any:
    if result is None:
        raise TypeError(f"'{name}' gives None; it may lack a return statement")
    return result
