"""The float64 answers that every contender must give."""

from dataclasses import dataclass
from functools import partial

import torch
from gradients import step
from torch import Tensor
from workloads import Data, Tensors, Workload, each

# A row's error, relative to its length. Each is far below what a wrong mask or a narrower type gives.
TOLERANCES = {"f32": 3e-4, "bf16": 3e-2, "f16": 4e-3, "fp8": 1e-1}
# A gradient's rows are judged this many at a time, since one alone may cancel to nothing, as the first
# query's does under a causal mask.
POOLED_ROWS = 16
SAMPLED_QUERIES = 41
# The most scores that are held at once.
MOST_SCORES = 2**26


@dataclass(frozen=True)
class Reference:
    answers: Tensors
    dtype: str
    queries: Tensor | None = None  # Those that the answers cover, if not all.

    @staticmethod
    def of(w: Workload, data: Data) -> "Reference":
        """Every gradient in full, or without them a sample of queries, in every head."""
        inputs = each(Tensor.double, data.inputs())
        if data.grad_out is not None:
            return Reference(_train(w, inputs, data.grad_out.double()), w.dtype)
        queries = torch.linspace(0, w.q_len - 1, min(w.q_len, SAMPLED_QUERIES), device=w.device).long()
        return Reference({"out": _attend(w, queries, **inputs)}, w.dtype, queries)

    def fault(self, results: Tensors) -> str | None:
        """What is wrong with a contender's results, if anything."""
        faults = []
        for name, answer in self.answers.items():
            found = results[name] if self.queries is None else results[name][:, :, self.queries]
            if found.shape != answer.shape:
                faults.append(f"'{name}' has the shape {list(found.shape)}, not {list(answer.shape)}")
                continue
            rows = 1 if name == "out" else POOLED_ROWS
            error = float((_lengths(found.double() - answer, rows) / _lengths(answer, rows)).max())
            if not error <= TOLERANCES[self.dtype]:  # It may be NaN.
                faults.append(f"'{name}' is wrong, with an error of {error:.1e}")
        return "; ".join(faults) or None


def _lengths(tensor: Tensor, rows: int) -> Tensor:
    """The 2-norm of each run of so many rows."""
    norms = tensor.norm(dim=-1).flatten()
    lengths: Tensor = torch.nn.functional.pad(norms, (0, -len(norms) % rows)).view(-1, rows).norm(dim=-1)
    return lengths


def _attend(
    w: Workload, queries: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None
) -> Tensor:
    q = q[:, :, queries]
    grouped = (w.batch, w.kv_heads, -1)
    scores = (q.reshape(*grouped, w.width) @ k.mT).reshape(*q.shape[:3], -1) / w.width**0.5
    if w.softcap:
        scores = w.softcap * torch.tanh(scores / w.softcap)
    if bias is not None:
        scores = scores + bias[:, :, queries]
    weights = torch.softmax(torch.where(w.present(), scores + w.bias(queries), -torch.inf), dim=-1)
    return (weights.reshape(*grouped, w.kv_len) @ v).reshape(*q.shape[:3], -1)


def _train(w: Workload, inputs: Tensors, grad_out: Tensor) -> Tensors:
    """Sums the gradients over runs of queries, since all the scores would not fit in memory."""
    out = torch.empty_like(grad_out)
    gradients = {f"grad_{name}": torch.zeros_like(inputs[name]) for name in w.learned}
    for queries in w.indices(w.q_len).split(max(1, MOST_SCORES // (w.batch * w.heads * w.kv_len))):
        part = step(partial(_attend, w, queries), inputs, w.learned, grad_out[:, :, queries])
        out[:, :, queries] = part["out"]
        for name, gradient in gradients.items():
            gradient += part[name]
    return {"out": out} | gradients
