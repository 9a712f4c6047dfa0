"""Registers `attn_implementation="attnc"` with Hugging Face transformers. `import attnc` sees to that."""

from transformers.masking_utils import AttentionMaskInterface
from transformers.modeling_utils import AttentionInterface

from attnc.transformers._attention import attention
from attnc.transformers._masks import create_mask
from attnc.transformers._models import inspect_models_as_they_load

__all__ = ["attention", "create_mask"]

AttentionInterface.register("attnc", attention)
AttentionMaskInterface.register("attnc", create_mask)
inspect_models_as_they_load()
