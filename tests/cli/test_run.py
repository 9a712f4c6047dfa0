"""`attnc run`: where tensors come from, and what a failure leaves behind."""

import resource
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

RUN = ("run", "sdpa", "-D", "causal=true")


@pytest.fixture
def qkv():
    random = np.random.default_rng(0)
    tensors = {name: random.standard_normal((2, 2, 37, 16), dtype=np.float32) for name in "qkv"}
    save_file(tensors, "in.safetensors")
    return tensors


def assert_holds_causal_attention(path, q, k, v):
    scores = q.astype(np.float64) @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    weights = np.tril(np.exp(scores))
    total = weights.sum(-1)
    outputs = load_file(path)
    assert sorted(outputs) == ["lse", "out"]
    np.testing.assert_allclose(outputs["out"], weights / total[..., None] @ v, atol=1e-5)
    np.testing.assert_allclose(outputs["lse"], np.log(total), atol=1e-5)


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("flags", ["", "--target auto", "--target reference", "--threads 1", "-S splits=3"])
def test_the_result_is_attention(attnc, qkv, flags):
    attnc(*RUN, "-i", "in.safetensors", "-o", "out", *flags.split())
    assert_holds_causal_attention("out", **qkv)


def test_the_report_describes_the_outputs(attnc, qkv):
    assert "f32[2, 2, 37, 16]" in attnc(*RUN, "-i", "in.safetensors", "-o", "out")
    assert attnc.json(*RUN, "-i", "in.safetensors", "-o", "out") == {
        "file": "out",
        "outputs": {
            "lse": {"dtype": "f32", "shape": [2, 2, 37]},
            "out": {"dtype": "f32", "shape": [2, 2, 37, 16]},
        },
    }


def test_inputs_are_gathered_from_files_of_each_format(attnc, qkv):
    save_file({"q": qkv["q"]}, "step=1.safetensors")
    np.savez_compressed("k.npz", k=qkv["k"])
    np.save("values=1.npy", qkv["v"])
    attnc(*RUN, "-i", "step=1.safetensors", "k.npz", "-i", "v=values=1.npy", "-o", "out")
    assert_holds_causal_attention("out", **qkv)


def test_the_output_may_replace_an_input(attnc, qkv):
    attnc(*RUN, "-i", "in.safetensors", "-o", "in.safetensors")
    assert_holds_causal_attention("in.safetensors", **qkv)


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-i absent.npz", "cannot read 'absent.npz': No such file"),
        ("-i runs/step=1.npz", "cannot read 'runs/step=1.npz'"),
        ("-i cut.safetensors", "'cut.safetensors'"),
        ("-i lengths.npy", "pass it as NAME=FILE"),
        ("-i q=lengths.npy", "'q' is given twice: by 'in.safetensors' and by 'q=lengths.npy'"),
        ("-i kv_length=lengths.npy", "unknown input 'kv_length'; did you mean 'kv_lengths'?"),
        ("-i kv_lengths=lengths.npy", "'kv_lengths'"),
        ("-D heads=4", "heads"),
        ("-D dtype=f16", "'dtype' is f16, but 'q' has the type f32"),
    ],
)
def test_a_refusal_keeps_the_older_output(attnc, qkv, target, flags, message):
    np.save("lengths.npy", np.array([37, 38]))
    Path("cut.safetensors").write_bytes(Path("in.safetensors").read_bytes()[:-1])
    Path("out").write_text("older")
    before = files()
    assert message in attnc.refusal(
        *RUN, "--target", target, "-i", "in.safetensors", "-o", "out", *flags.split()
    )
    assert files() == before


@pytest.mark.parametrize("output", ["absent/out", ".", ""])
def test_a_bad_output_path_is_refused_before_the_inputs_are_read(attnc, output):
    assert f"cannot write '{output}'" in attnc.refusal(*RUN, "-i", "absent.npz", "-o", output)


def test_a_write_that_fails_midway_keeps_the_older_output(attnc, qkv):
    Path("out").write_text("older")
    before = files()
    result = attnc.start(*RUN, "-i", "in.safetensors", "-o", "out", limits={resource.RLIMIT_FSIZE: 1000})
    assert result.returncode == 1
    assert "error: cannot write 'out': File too large" in result.stderr
    assert files() == before


def test_running_out_of_memory_is_said_plainly(attnc):
    # The inputs are small, and the weights that they ask for take 40 GB.
    save_file({name: np.zeros((100_000, 1), np.float32) for name in "qkv"}, "in.safetensors")
    words = (*RUN, "-D", "weights=true", "-i", "in.safetensors", "-o", "out")
    result = attnc.start(*words, limits={resource.RLIMIT_AS: 4 << 30})
    assert result.returncode == 1
    assert result.stderr.startswith("error: out of memory")
    assert list(files()) == ["in.safetensors"]
