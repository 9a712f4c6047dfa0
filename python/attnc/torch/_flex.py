"""FlexAttention's interface, with its functions traced into the language."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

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
) -> Any:
    """Attention over [batch, heads, length, width], which gives `out`, or `out` and the natural `lse`.

    `score_mod(score, b, h, q_idx, kv_idx)` gives a new score, and `mask_mod(b, h, q_idx, kv_idx)` says
    whether a query sees a key. The tensors that they capture are read at each call, and get gradients. No
    mask is built: of a `block_mask`, only its `mask_mod` is used. Grouped heads need no switch.
    """
    if block_mask is not None and mask_mod is not None:
        raise ValueError("give 'mask_mod' or 'block_mask', not both")
    mask_mod = block_mask if block_mask is not None else mask_mod
    mask_mod = getattr(mask_mod, "mask_mod", mask_mod)
    if not isinstance(query, Tensor):
        raise TypeError(f"'query' is of type {type(query).__name__}, but it must be a tensor")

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
