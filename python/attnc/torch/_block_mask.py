"""A BlockMask's lists of blocks, as the table that a kernel reads."""

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

# The size of the one block of PyTorch's empty mask, which fits any lengths.
_WHOLE = 1 << 30


def table_of(mask: BlockMask, query: Tensor, keys: int) -> Tensor | None:
    """For each block of this call: 0 if it is hidden, 1 if `mask_mod` decides, and 2 if it is full."""
    height, width = mask.BLOCK_SIZE
    if height == _WHOLE and width == _WHOLE:
        return None
    batch, heads, queries, _ = query.shape
    _check_lengths(mask, queries, keys)
    rows, columns = (queries + height - 1) // height, (keys + width - 1) // width

    # Entries that are unused or past the keys all go to one more column.
    table = mask.kv_indices.new_zeros((*mask.kv_indices.shape[:-1], columns + 1), dtype=torch.int8)
    lists = (mask.kv_num_blocks, mask.kv_indices), (mask.full_kv_num_blocks, mask.full_kv_indices)
    for state, (counts, indices) in enumerate(lists, 1):
        if counts is not None:
            is_used = torch.arange(indices.size(-1), device=indices.device) < counts.unsqueeze(-1)
            table = table.scatter(-1, torch.where(is_used, indices, columns).clamp(0, columns).long(), state)

    while table.dim() < 4:
        table = table.unsqueeze(0)
    for axis, size in enumerate((batch, heads)):
        if table.size(axis) != 1 and table.size(axis) != size:  # PyTorch goes round the table.
            table = table.index_select(axis, torch.arange(size, device=table.device) % table.size(axis))
    return table[:, :, :rows, :columns].to(query.device)


def _check_lengths(mask: BlockMask, queries: int, keys: int) -> None:
    """A larger mask serves if only its end is left over, so that the first query is still its first row."""
    spare_queries, spare_keys = mask.seq_lengths[0] - queries, mask.seq_lengths[1] - keys
    if spare_keys < 0 or (spare_queries != 0 and spare_queries != spare_keys):
        raise ValueError(
            f"'block_mask' was made for {mask.seq_lengths[0]} queries and {mask.seq_lengths[1]} keys, "
            f"but there are {queries} and {keys}; make one for these lengths, and add the first query's "
            "position to the index in 'mask_mod'"
        )
