import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

SMALL = ["-D", "heads=2", "-D", "key_dim=8", "-D", "q_len=20", "-D", "kv_len=30"]


def save_step():
    """Writes a step's tensors, and gives their gradients by the textbook formulas."""
    random = np.random.default_rng(0)
    q, k, v, dy = (random.normal(size=(length, 8)) for length in (5, 7, 7, 5))
    np.savez("inputs.npz", q=q, k=k, v=v)
    np.save("dy.npy", dy)
    p = np.exp(q @ k.T / 8**0.5)
    p /= p.sum(axis=1, keepdims=True)
    dp = dy @ v.T
    ds = p * (dp - (p * dp).sum(axis=1, keepdims=True)) / 8**0.5
    return {"grad_q": ds @ k, "grad_k": ds.T @ q, "grad_v": p.T @ dy}


def assert_holds(path, wanted):
    found = load_file(path)
    assert {name for name in found if name.startswith("grad_")} == set(wanted)
    for name, values in wanted.items():
        np.testing.assert_allclose(found[name], values, atol=1e-12)


def test_run_writes_gradients_beside_the_outputs(attnc):
    wanted = save_step()
    for target in ("cpu", "reference"):
        words = ["--grad", "q,k", "--grad", "v", "--target", target]
        attnc("run", "sdpa", *words, "-i", "inputs.npz", "grad_out=dy.npy", "-o", "step.safetensors")
        assert_holds("step.safetensors", wanted)
        assert {"out", "lse"} < set(load_file("step.safetensors"))


def test_the_backward_pass_continues_from_the_forward_passes_file_and_adds_to_a_prior(attnc):
    wanted = save_step()
    np.save("prior.npy", np.ones((5, 8)))
    step = ["run", "sdpa", "--grad", "q", "-S", "softmax=saved", "-i", "inputs.npz"]
    attnc(*step, "--pass", "forward", "-o", "saved.safetensors")
    later = ["saved.safetensors", "grad_out=dy.npy", "prior_grad_q=prior.npy"]
    attnc(*step, *later, "--pass", "backward", "-o", "grads.safetensors")
    assert_holds("grads.safetensors", {"grad_q": wanted["grad_q"] + 1})


def test_a_missing_or_misshapen_output_gradient_is_named(attnc):
    save_step()
    np.save("short.npy", np.ones((4, 8)))
    step = ["run", "sdpa", "--grad", "q", "-o", "step.safetensors", "-i", "inputs.npz"]
    assert "'grad_out'" in attnc.refusal(*step)
    assert "'grad_out' has 4 on axis 0" in attnc.refusal(*step, "grad_out=short.npy")
    assert not Path("step.safetensors").exists()


def test_check_compares_all_gradients_with_slopes_and_small_ones_whole_too(attnc):
    for part in ("both", "backward"):
        rows = attnc("check", "sdpa", "--grad", "q,sinks", "--pass", part, *SMALL).splitlines()
        compared = [" ".join(row.split()[4:]) for row in rows if row.startswith("grad_sinks")]
        assert compared == ["2 of 2 ok", "2 slopes ok"]
    assert attnc.json("check", "sdpa", "--grad", "k")["outputs"]["grad_k"]["directions"] > 0


def test_bench_counts_fourteen_flops_for_each_score_and_width(attnc):
    report = attnc.json("bench", "sdpa", "--grad", "q,k,v", *SMALL, "-D", "kv_heads=1", "--seconds", "0.01")
    scores, rows = 2 * 20 * 30, 2 * 20
    assert report["flops"] == 8 * (14 * scores + 2 * rows)


def test_a_tuned_step_serves_the_backward_pass_but_not_the_plain_spec(new_attnc):
    attnc = new_attnc()
    Path("shapes.json").write_text(json.dumps({"version": 1, "shapes": [{"spec": "sdpa", "grad": ["k"]}]}))
    attnc("tune", "--workload", "shapes.json", *SMALL, "--budget", "1")
    show = ["show", "sdpa", *SMALL, "--stage", "schedule"]
    assert attnc.json(*show, "--grad", "k", "--pass", "backward")["origin"] == "tuned"
    assert attnc.json(*show)["origin"] == "estimated"


def test_gen_writes_a_backward_kernel_that_reads_what_the_forward_one_writes(attnc):
    tensors = {}
    for name in ("forward", "backward"):
        attnc("gen", "gate_attention", "--grad", "query", "--pass", name, "--name", name, "-o", ".")
        manifest = json.loads(Path(f"{name}.json").read_text())
        tensors[name] = [{tensor["name"] for tensor in manifest[role]} for role in ("inputs", "outputs")]
    (inputs, written), (read, gradients) = tensors["forward"], tensors["backward"]
    assert read - inputs - written == {"grad_out"}
    assert gradients == {"grad_query"}
