"""Names, numbers and files as people type them."""

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

X = np.arange(64, dtype=np.float32).reshape(1, 1, 4, 16) / 64
RUN = ("run", "sdpa", "--target", "reference")


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("show sdpa -D dtype=float16", "show sdpa -D dtype=f16"),
        ("show sdpa -D dtype=torch.bfloat16", "show sdpa -D dtype=bf16"),
        ("show sdpa -D dtype=FP64 --with bias=Float32", "show sdpa -D dtype=f64 --with bias=f32"),
        ("show sdpa -D kv_len=4k -D q_len=1.5K", "show sdpa -D kv_len=4096 -D q_len=1536"),
        ("show sdpa --with q=[1,8,1M,64]", "show sdpa -D q_len=1048576"),
        ("SHOW SDPA -D Causal=TRUE --with Sinks", "show sdpa -D causal=true --with sinks"),
        ("show sdpa -D causal=yes --grad Q --pass Forward", "show sdpa -D causal=1 --grad q --pass forward"),
        (
            "show sdpa --stage Schedule --target CPU:AVX2 -S Lanes=Width",
            "show sdpa --stage schedule --target cpu:avx2 -S lanes=width",
        ),
    ],
)
def test_other_spellings_mean_the_same(attnc, typed, plain):
    assert attnc(*typed.split()) == attnc(*plain.split())


def test_a_multiple_is_only_for_whole_numbers(attnc):
    assert "'softcap' is '4k', but it must be a finite number" in attnc.refusal(
        "show", "sdpa", "-D", "softcap=4k"
    )
    assert "must be an integer" in attnc.refusal("show", "sdpa", "-D", "kv_len=0.3k")


def test_a_suffix_may_have_capitals(attnc):
    attnc("show", "prelu", "--stage", "algorithm", "--json", "-o", "spec.JSON")
    assert attnc("show", "spec.JSON", "--stage", "algorithm") == attnc(
        "show", "prelu", "--stage", "algorithm"
    )


def test_tensors_may_have_capitals_but_not_come_twice(attnc):
    np.savez("upper.npz", Q=X, K=X, V=X)
    attnc(*RUN, "-i", "upper.npz", "-o", "out")
    assert load_file("out")["out"].shape == X.shape
    np.save("q.npy", X)
    assert "'q' is given twice" in attnc.refusal(*RUN, "-i", "upper.npz", "q=q.npy", "-o", "out")


def test_the_suffix_chooses_the_format_of_the_output(attnc, tmp_path):
    np.savez("in.npz", q=X, k=X, v=X)
    for name in ("out.safetensors", "out.NPZ"):
        attnc(*RUN, "-i", "in.npz", "-o", name)
    wanted = load_file("out.safetensors")
    with np.load("out.NPZ") as found:
        assert sorted(found) == sorted(wanted)
        for name, values in wanted.items():
            np.testing.assert_array_equal(found[name], values, strict=True)
    assert "holds one tensor, not 2" in attnc.refusal(*RUN, "-i", "in.npz", "-o", "out.npy")
    assert not (tmp_path / "out.npy").exists()

    np.savez("x.npz", x=np.float16([[2, -4]]), alpha=np.float16([3, 0.5]))
    attnc("run", "prelu", "--target", "reference", "-i", "x.npz", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), np.float16([[2, -2]]), strict=True)


def test_a_widened_tensor_is_refused_by_the_type_that_its_file_has(attnc):
    mask = np.ones((4, 4), np.uint8)
    np.savez("in.npz", q=X, k=X, v=X, kv_lengths=np.uint8([3]))
    attnc(*RUN, "-i", "in.npz", "-o", "out")
    np.savez("mask.npz", mask=mask)
    np.save("mask.npy", mask)
    save_file({"mask": mask}, "mask.safetensors")
    for source in ("mask.npz", "mask=mask.npy", "mask.safetensors"):
        message = attnc.refusal(*RUN, "-i", "in.npz", source, "-o", "out")
        assert "'mask' has the type uint8" in message
        assert "convert it to bool" in message
