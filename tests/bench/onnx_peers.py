"""ONNX Runtime's three attention operators, each on tensors in the layout that it prefers."""

from dataclasses import dataclass, field
from typing import Any

import onnxruntime
import torch
from onnx import TensorProto, helper
from torch import Tensor
from workloads import THREADS, Contender, Data, Tensors, Workload

CONTRIB = "com.microsoft"
ELEMENT_TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.float16: TensorProto.FLOAT16,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.int32: TensorProto.INT32,
}


@dataclass(frozen=True)
class Node:
    """An operator and its tensors, in the operator's order. None leaves out an optional input."""

    op: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    attributes: dict[str, Any] = field(default_factory=dict)
    domain: str = ""


class Session:
    """A graph of one node, bound once to its tensors, which is the runtime's cheapest kind of call."""

    def __init__(self, node: Node) -> None:
        self._node = node  # The binding holds bare addresses.
        inputs = {f"in{n}": tensor for n, tensor in enumerate(node.inputs) if tensor is not None}
        outputs = {f"out{n}": tensor for n, tensor in enumerate(node.outputs)}
        slots = [f"in{n}" if tensor is not None else "" for n, tensor in enumerate(node.inputs)]
        operator = helper.make_node(node.op, slots, list(outputs), domain=node.domain, **node.attributes)
        graph = helper.make_graph([operator], node.op, _declare(inputs), _declare(outputs))
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid(CONTRIB, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=11)

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        options.log_severity_level = 4
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        self._binding = self._session.io_binding()
        for bind, tensors in (self._binding.bind_input, inputs), (self._binding.bind_output, outputs):
            for name, tensor in tensors.items():
                bind(name, "cpu", 0, ELEMENT_TYPES[tensor.dtype], tuple(tensor.shape), tensor.data_ptr())

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)


def _declare(tensors: dict[str, Tensor]) -> list[Any]:
    return [helper.make_tensor_value_info(n, ELEMENT_TYPES[t.dtype], t.shape) for n, t in tensors.items()]


def _contender(node: Node, out: Tensor) -> Contender:
    session = Session(node)

    def results() -> Tensors:
        session.run()
        return {"out": out}

    return Contender(session.run, results)


def _merge_heads(tensor: Tensor) -> Tensor:
    return tensor.transpose(1, 2).flatten(2).contiguous()


def _split_heads(w: Workload, tensor: Tensor) -> Tensor:
    return tensor.view(w.batch, w.q_len, w.heads, w.width).transpose(1, 2)


def attention(w: Workload, data: Data) -> Contender:
    bias = w.whole_bias()
    out = torch.empty_like(data.q)
    attributes = {"is_causal": int(w.causal and bias is None), "softcap": w.softcap}
    return _contender(Node("Attention", [data.q, data.k, data.v, bias], [out], attributes), out)


def multi_head_attention(w: Workload, data: Data) -> Contender:
    if w.heads != w.kv_heads or w.window or w.softcap or w.alibi:
        raise NotImplementedError("it has no grouped heads, window, softcap or ALiBi")
    q = _merge_heads(data.q)
    out = torch.empty_like(q)
    attributes = {"num_heads": w.heads, "unidirectional": int(w.causal)}
    node = Node("MultiHeadAttention", [q, data.k, data.v], [out], attributes, CONTRIB)
    return _contender(node, _split_heads(w, out))


def group_query_attention(w: Workload, data: Data) -> Contender:
    if not (w.causal or w.is_decode):
        raise NotImplementedError("it is always causal")
    # It appends the new tokens to a cache in place. Here they are the ones that the cache already ends with.
    q, k, v = (_merge_heads(tensor[:, :, -w.q_len :]) for tensor in (data.q, data.k, data.v))
    last_keys = torch.full([w.batch], w.kv_len - 1, dtype=torch.int32)
    inputs: list[Tensor | None] = [q, k, v, data.k, data.v, last_keys, last_keys[0] + 1]
    if w.alibi:
        inputs += [None, None, None, w.whole_bias()]
    out = torch.empty_like(q)
    attributes = {
        "num_heads": w.heads,
        "kv_num_heads": w.kv_heads,
        "local_window_size": w.window or -1,
        "softcap": w.softcap,
    }
    node = Node("GroupQueryAttention", inputs, [out, data.k, data.v], attributes, CONTRIB)
    return _contender(node, _split_heads(w, out))
