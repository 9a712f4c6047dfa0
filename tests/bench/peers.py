"""The peers on a CPU, in every form that suits a workload."""

import onnx_peers
import torch_peers
from forms import AttentionForm, Form, batched, folded
from workloads import Workload

SDPA, FLEX, ORT, FORMULA = "SDPA", "FlexAttention", "ONNX Runtime", "plain PyTorch"


def forms(w: Workload) -> list[AttentionForm]:
    sdpa = Form(SDPA, "", torch_peers.sdpa)
    flex = Form(FLEX, "", torch_peers.flex)
    attention = Form(ORT, "Attention", onnx_peers.attention)
    multi_head = Form(ORT, "MultiHeadAttention", onnx_peers.multi_head_attention)
    group_query = Form(ORT, "GroupQueryAttention", onnx_peers.group_query_attention)

    if w.pattern:
        return [flex]
    if w.learned:
        eager = Form(FORMULA, "eager", torch_peers.eager_formula)
        return [sdpa, flex, eager, Form(FORMULA, "compiled", torch_peers.compiled_formula)]
    if w.is_decode and w.heads != w.kv_heads:
        return [*map(folded, (sdpa, flex, attention, multi_head)), group_query]
    if w.documents > 1:
        return [flex, *map(batched, (sdpa, attention, multi_head, group_query))]
    return [sdpa, flex, attention, multi_head, group_query]
