"""Checks `attnc run sdpa` against GPT-2's own attention, in every layer, on a page of text."""

import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from build import ATTNC, execute
from report import Figure, Row, Section, markdown
from safetensors.torch import load_file, save_file
from torch import Tensor

MODEL = "openai-community/gpt2"
PAGE = Path(__file__).with_name("gpt2_page.txt")
TOLERANCE = 2e-5


@dataclass(frozen=True)
class Layer:
    """Each tensor is [batch, length, heads, width]."""

    inputs: dict[str, Tensor]
    out: Tensor


def section(flags: list[str]) -> Section:
    return Section(
        "GPT-2",
        f"The largest difference from the attention output of `{MODEL}`, over that output's largest element.",
        {"gpt2": lambda: _compare(flags)},
    )


def _capture() -> list[Layer]:
    """The model's attention lies between two projections, so their output and input are its tensors."""
    import transformers  # It takes seconds to load, and no other section needs it.

    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(PAGE.read_text(), return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(MODEL, attn_implementation="eager", dtype=torch.float32)
    projected: list[Tensor] = []
    attended: list[Tensor] = []
    for block in model.h:
        block.attn.c_attn.register_forward_hook(lambda module, inputs, output: projected.append(output))
        block.attn.c_proj.register_forward_pre_hook(lambda module, inputs: attended.append(inputs[0]))
    with torch.no_grad():
        model.eval()(**tokens)

    def heads(tensor: Tensor) -> Tensor:
        return tensor.reshape(*tensor.shape[:2], model.config.n_head, -1).contiguous()

    return [
        Layer(dict(zip("qkv", map(heads, qkv.chunk(3, dim=-1)), strict=True)), heads(out))
        for qkv, out in zip(projected, attended, strict=True)
    ]


def _attend(layer: Layer, flags: list[str]) -> Tensor:
    with TemporaryDirectory() as scratch:
        inputs, outputs = Path(scratch, "in.safetensors"), Path(scratch, "out.safetensors")
        save_file(layer.inputs, inputs)
        options = ["-D", "causal=true", "-D", "layout=bshd"]
        execute(ATTNC, "run", "sdpa", "-i", inputs, "-o", outputs, *options, *flags)
        return load_file(outputs)["out"]


def _compare(flags: list[str]) -> list[Row]:
    try:
        layers = _capture()
    except OSError as error:
        return [Row("gpt2", failure=f"cannot load {MODEL}: {error}")]
    rows = []
    for number, layer in enumerate(layers):
        difference = (_attend(layer, flags) - layer.out).abs().max() / layer.out.abs().max()
        error_figure = Figure(float(difference), at_most=TOLERANCE)
        row = Row(f"layer {number}", {"tokens": str(layer.out.shape[1]), "error": error_figure})
        row.failure = None if error_figure.met else "the outputs differ"
        rows.append(row)
    return rows


def main() -> int:
    """Arguments, such as `-S splits=4`, go to attnc."""
    check = section(sys.argv[1:])
    rows = check.measure("gpt2")
    print(markdown(check, rows))
    return int(any(row.failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
