"""FlexAttention's interface, with its functions traced into the language."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.attention.flex_attention as theirs
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from attnc.torch._block_mask import table_of
from attnc.torch._function import NO_SETTINGS, call
from attnc.torch._program import key_of
from attnc.torch._sdpa import shape_of
from attnc.torch._stand_ins import StandIns
from attnc.torch._tracing import Trace, plain_number

Mod = Callable[..., Any]
_POSITIONAL = ("block_mask", "scale", "enable_gqa", "return_lse", "kernel_options")


def flex_attention(
    query: Tensor, key: Tensor, value: Tensor, score_mod: Mod | None = None, *more: Any, **options: Any
) -> Any:
    """Attention over [batch, heads, length, width], with the arguments and results of PyTorch's.

    `score_mod(score, b, h, q_idx, kv_idx)` gives a new score, and `mask_mod(b, h, q_idx, kv_idx)` says
    whether a query sees a key. The tensors that they capture are read at each call, and get gradients.

    The other arguments are `block_mask`, `scale`, `enable_gqa`, `return_lse` and `kernel_options`, in that
    order, and `return_aux`. A `mask_mod` may take the place of the `block_mask`, and then nothing has to be
    built. A boolean in the place of `scale` is `return_lse`.
    """
    if len(more) > len(_POSITIONAL):
        raise TypeError(
            f"flex_attention takes at most 9 arguments by position, but {len(more) + 4} are given"
        )
    for n, given in enumerate(more):
        name = "return_lse" if n == 1 and isinstance(plain_number(given), bool) else _POSITIONAL[n]
        if given is not None and options.get(name) is not None:
            raise TypeError(f"flex_attention is given '{name}' twice")
        if given is not None:
            options[name] = given
    return _attend(query, key, value, score_mod, **options)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Mod | None,
    *,
    mask_mod: Any = None,
    block_mask: Any = None,
    scale: float | None = None,
    return_lse: bool = False,
    return_aux: Any = None,
    enable_gqa: bool = True,
    kernel_options: Any = None,
) -> Any:
    """Grouped heads need no switch, and PyTorch's `kernel_options` choose only how its own kernels run."""
    if block_mask is not None and mask_mod is not None:
        raise ValueError("give 'mask_mod' or 'block_mask', not both")
    if return_lse and return_aux is not None:
        raise ValueError("give 'return_lse' or 'return_aux', not both")
    for name, x in ("query", query), ("key", key), ("value", value):
        if len(shape_of(name, x, 0)) != 4:
            raise ValueError(
                f"'{name}' has {x.dim()} axes, but it must have 4: [batch, heads, length, width]"
            )
    if key.size(0) == 1 and query.size(0) != 1:
        key, value = (x.expand(query.size(0), *x.shape[1:]) for x in (key, value))

    mask, table, block = mask_mod if block_mask is None else block_mask, None, None
    if isinstance(mask, theirs.BlockMask):
        table = table_of(mask, query, key.size(2))
        if table is not None:
            height, width = mask.BLOCK_SIZE
            block = guard_scalar(height), guard_scalar(width), mask.full_kv_num_blocks is not None
        mask = mask.mask_mod
    real = torch.float64 if query.dtype == torch.float64 else torch.float32
    trace = _trace(score_mod, mask, real, query.device)

    arguments: dict[str, Any] = {"q": query, "k": key, "v": value, "blocks": table}
    arguments["scale"] = None if scale is None else float(scale)
    for n, tensor in enumerate(trace.tensors):
        is_narrow = tensor.dtype in (torch.uint8, torch.int16)
        arguments[f"captured{n}"] = (tensor.int() if is_narrow else tensor).to(query.device)
    for n, number in enumerate(trace.numbers):
        arguments[f"number{n}"] = number
    gives_maxima = return_aux is not None and bool(return_aux.max_scores)
    results = call(key_of(trace.steps, query.is_cuda, gives_maxima, block), NO_SETTINGS, arguments)

    if return_aux is None:
        return (results["out"], results["lse"].to(real)) if return_lse else results["out"]
    return results["out"], theirs.AuxOutput(
        lse=results["lse"].to(real) if return_aux.lse else None,
        max_scores=results["maxima"].detach().to(real) if gives_maxima else None,
    )


def _trace(score_mod: Mod | None, mask_mod: Mod | None, real: torch.dtype, device: torch.device) -> Trace:
    trace = Trace()
    stand_ins = StandIns(trace, device)
    given = stand_ins.tensor_for(trace.add("given=score", real))
    position = [stand_ins.tensor_for(trace.add(f"given={axis}", torch.int64)) for axis in "bhij"]
    with stand_ins:
        new_score = given if score_mod is None else _result("score_mod", score_mod(given, *position))
        visible = True if mask_mod is None else _result("mask_mod", mask_mod(*position))
    score, mask = trace.value(stand_ins.meaning_of(new_score)), trace.value(stand_ins.meaning_of(visible))
    if mask.dtype != torch.bool:
        raise TypeError("'mask_mod' must give a condition, not a number")
    trace.add("results", real, score, mask)
    return trace


def _result(name: str, result: Any) -> Any:
    if result is None:
        raise TypeError(f"'{name}' gives None; it may lack a return statement")
    return result
