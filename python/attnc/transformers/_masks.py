"""The mask that a model gets: conditions for attnc, and the mask of "eager" for any other reader."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers import masking_utils
from transformers.utils.import_utils import is_tracing

from attnc.transformers._conditions import Conditions, MaskFunction, conditions_of, with_padding

# What tells of a tensor's form, and not of its elements. `torch.compile` asks much of this about an input.
_PROPERTIES = """shape ndim dtype device layout requires_grad grad grad_fn grad_dtype retains_grad
    _base _version is_cpu is_cuda is_leaf is_meta is_mkldnn is_nested is_quantized is_sparse"""
_METHODS = """size dim numel stride storage_offset untyped_storage data_ptr element_size get_device _is_view
    is_complex is_conj is_contiguous is_floating_point is_inference is_neg"""
_ABOUT_THE_FORM = (
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES.split() if hasattr(Tensor, name)),
    *(getattr(Tensor, name) for name in _METHODS.split()),
    Tensor.requires_grad.__set__,
    torch.is_floating_point,
)


class LazyMask(Tensor):
    """An additive mask of [batch, 1, queries, keys], whose elements are made when something reads them.

    Many models add the mask to scores of their own, or edit it, so it must pass for the one of "eager".
    """

    conditions: Conditions
    elements: Tensor | None
    # If this is a slice of another mask, that mask and the index. The two share their elements.
    whole: "tuple[LazyMask, Any] | None"
    has_seen_positions = False

    @staticmethod
    def of(
        conditions: Conditions, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
    ) -> "LazyMask":
        # Code that bypasses `__torch_function__` reads this one element, so it must not look like a mask.
        element = torch.full((), torch.nan, dtype=dtype, device=device)
        mask: LazyMask = element.expand(shape).as_subclass(LazyMask)
        mask.conditions, mask.elements, mask.whole = conditions, None, None
        return mask

    def is_built(self) -> bool:
        """From then on the elements may have been changed, so the conditions do not count."""
        return self.elements is not None if self.whole is None else self.whole[0].is_built()

    def build(self) -> Tensor:
        if self.whole is not None:
            return self.whole[0].build()[self.whole[1]]
        if self.elements is None:
            _warn_of_dense_mask(self.size(2), "reads the mask itself")
            self.elements = _additive(self.conditions, self.shape, self.dtype, self.device)
        return self.elements

    def warn_of_lost_packing(self, positions: Tensor | None) -> None:
        """FlashAttention keeps packed documents apart even beside a cache, so its users expect that."""
        if is_tracing(positions) or positions is None or positions.dim() != 2 or self.has_seen_positions:
            return
        self.has_seen_positions = True  # Reading them waits for the device, so only the first layer does.
        is_plain = self.conditions.causal and all(x is None for x in self.conditions.tensors())
        if is_plain and ((positions[:, 1:] == 0) & (positions[:, :-1] > 0)).any():
            warnings.warn(
                "'position_ids' restart within a row, but the documents see each other, because transformers "
                "ignores packing beside a cache or an 'attention_mask'; pass use_cache=False and no mask",
                stacklevel=1,
            )

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _ABOUT_THE_FORM:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if args and isinstance(args[0], LazyMask) and not args[0].is_built():
            result = args[0]._without_building(func, args[1:], kwargs)
            if result is not None:
                return result
        args, kwargs = tree_map_only(LazyMask, LazyMask.build, (args, kwargs))
        return func(*args, **kwargs)

    def _without_building(self, func: Any, args: tuple[Any, ...], kwargs: Any) -> "LazyMask | None":
        """`generate`, checkpointing, device maps and a few models do these to a mask on its way to us."""
        if func is Tensor.contiguous or func is Tensor.detach:
            return self
        if func is Tensor.to and not any(isinstance(x, Tensor) for x in args):
            sample = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **kwargs)
            if sample.dtype != self.dtype or kwargs.get("copy"):
                return None
            if sample.device == self.device:
                return self
            return LazyMask.of(self.conditions.to(sample.device), self.shape, self.dtype, sample.device)
        return self._slice(args[0]) if func is Tensor.__getitem__ else None

    def _slice(self, index: Any) -> "LazyMask | None":
        if not isinstance(index, tuple) or len(index) != 4 or not all(isinstance(x, slice) for x in index):
            return None
        kept = [_bounds(index[axis], self.size(axis)) for axis in range(4)]
        first, end = kept[2]
        if first >= end or any(kept[axis][1] - kept[axis][0] != self.size(axis) for axis in (0, 1, 3)):
            return None
        shape = self.size(0), self.size(1), end - first, self.size(3)
        part = LazyMask.of(self.conditions.of_queries(first, end), shape, self.dtype, self.device)
        part.whole = self, index
        return part


def _bounds(part: slice, size: int) -> tuple[int, int]:
    """They are empty unless the slice is a plain run. `slice.indices` would break a compiled graph."""
    first, end = part.start or 0, size if part.stop is None else part.stop
    if part.step is not None or isinstance(first, Tensor) or isinstance(end, Tensor):
        return 0, 0
    first, end = (max(x + size, 0) if x < 0 else min(x, size) for x in (first, end))
    return first, end


def create_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: MaskFunction = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    use_vmap: bool = False,
    allow_is_causal_skip: bool = True,
    allow_is_bidirectional_skip: bool = False,
    local_size: int | None = None,
    **others: Any,
) -> Tensor | None:
    """Like `eager_mask`, it gives None only if the model allows that and nothing is hidden."""
    device = torch.device(device)
    real = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    if allow_is_bidirectional_skip and masking_utils._ignore_bidirectional_mask_sdpa(
        real, kv_length, local_size
    ):
        return None

    # transformers sets `use_vmap` when the model has added a function of its own.
    conditions = conditions_of(mask_function, q_length, q_offset, kv_offset, device, use_vmap)
    if conditions is None:
        _warn_of_dense_mask(q_length, "has a mask pattern of its own")
        sizes = {"batch_size": batch_size, "q_length": q_length, "kv_length": kv_length}
        conditions = Conditions(
            mask=masking_utils.sdpa_mask(
                **sizes,
                q_offset=q_offset,
                kv_offset=kv_offset,
                mask_function=mask_function,
                allow_is_causal_skip=False,
                use_vmap=use_vmap,
                device=device,
            )
        )
    if real is not None:
        conditions = with_padding(conditions, real[:, kv_offset : kv_offset + kv_length].bool())
    if q_length == 1 and not allow_is_causal_skip and conditions.q_offset is not None:
        # A compiled decoding step takes this mask as an input, and would recompile for a new number.
        conditions = conditions.as_ranges(torch.full((1, 1), conditions.q_offset, device=device))
    # An exported or traced graph has no place for a subclass of Tensor.
    make = _additive if torch.compiler.is_exporting() or torch.jit.is_tracing() else LazyMask.of
    return make(conditions, (batch_size, 1, q_length, kv_length), dtype, device)


def _additive(
    conditions: Conditions, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    lowest = torch.full(shape, torch.finfo(dtype).min, dtype=dtype, device=device)
    return lowest.masked_fill_(conditions.dense(shape[2], shape[3], device), 0)


def _warn_of_dense_mask(queries: int, cause: str) -> None:
    if not is_tracing() and queries > 1:
        warnings.warn(
            f"attnc builds a dense mask of queries by keys, because this model {cause}", stacklevel=1
        )
