"""Specs from users' files, in C++ and in JSON."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

FIXTURES = Path(__file__).parent / "fixtures"
SCALED = """#include <attnc/dsl/spec.h>
#include "my factor.h"
using namespace attnc;
void scaled(Spec& s) {
  const Axis n("n", s.dim("count", 4));
  const Input x = s.input("x", {n});
  s.output("y", x.dtype(), {n})(n) = s.flag("wrong") ? x(n, n) : x(n) * kFactor;
}
ATTNC_SPEC(scaled);
"""
PICK = """#include <attnc/dsl/spec.h>
using namespace attnc;
void pick(Spec& s) {
  const Axis n("n", s.dim("count", 4));
  const Input at = s.input("at", {n}, {.types = index_types()}), x = s.input("x", {n});
  s.output("y", x.dtype(), {n})(n) = x(at(n));
}
ATTNC_SPEC(pick);
"""


def source(attnc, spec, *flags):
    return attnc("show", spec, "--stage", "source", *flags)


def saved(attnc, *words):
    attnc("show", *words, "--stage", "algorithm", "--json", "-o", "spec.json")
    return json.loads(Path("spec.json").read_text())


def test_a_cpp_spec_is_compiled_once_and_again_when_its_header_changes(new_attnc):
    attnc = new_attnc()
    Path("mine.cpp").write_text(SCALED)
    save_file({"x": np.float32([1, 2])}, "in.safetensors")

    def run(factor):
        Path("my factor.h").write_text(f"constexpr double kFactor = {factor};")
        attnc("run", "mine.cpp", "-i", "in.safetensors", "-o", "out.safetensors")
        return load_file("out.safetensors")["y"].tolist(), {
            f: f.stat().st_ino for f in attnc.cache.rglob("*.kernel")
        }

    first = run(3)
    assert first[0] == [3, 6]
    assert run(3) == first
    assert run(5)[0] == [5, 10]
    assert "mine.cpp:7: 'x' has 1 axes, but is given 2 indices" in attnc.refusal(
        "show", "mine.cpp", "-D", "wrong=true"
    )
    assert attnc.json("gen", "mine.cpp", "-o", "kernels")["name"] == "scaled"
    assert saved(attnc, "mine.cpp")["spec"] == "scaled"


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n\nint broken = ;\n", "mine.cpp:3:"), ("int lonely;\n", "ATTNC_SPEC(NAME)")],
)
def test_a_cpp_file_that_is_no_spec_is_refused(attnc, text, message):
    Path("mine.cpp").write_text(text)
    assert message in attnc.refusal("check", "mine.cpp")


def test_every_spec_keeps_its_source_through_json(attnc):
    for spec in attnc.json("list")["specs"]:
        document = saved(attnc, spec["name"])
        assert source(attnc, "spec.json") == source(attnc, spec["name"]), spec
        in_half = ["-D", "dtype=bf16", "--target", "cuda:sm_80"]
        assert source(attnc, "spec.json", *in_half) == source(attnc, spec["name"], *in_half), spec

        assert attnc.json("show", "spec.json", "--stage", "algorithm")["nodes"] == document["nodes"]


def test_the_type_of_a_spec_that_starts_with_a_table_is_that_of_its_reals(attnc):
    Path("pick.cpp").write_text(PICK)
    saved(attnc, "pick.cpp")
    assert "bf16" in attnc("show", "spec.json", "-D", "dtype=bf16")


@pytest.mark.parametrize(
    "words",
    [
        "sdpa -Dcausal=1 -Dsoftcap=30 -Ddropout=0.1 -Dheads=4 -Ddtype=f16 --with bias=f32[1,heads,1,kv_len]",
        "sdpa --with sinks --grad q,k,v,sinks",
        "paged --with k_pages=fp8 -D window_left=7",
        "gated_delta_net --with state --with conv_state -D l2norm=true",
        "paged_append --with k_pages=i8 --with v_pages=i8 -D fit_scales=true",
    ],
)
def test_options_inputs_and_gradients_are_saved(attnc, words):
    saved(attnc, *words.split())
    assert source(attnc, "spec.json") == source(attnc, *words.split())


def test_a_saved_spec_takes_other_sizes_and_types_but_keeps_its_switches(attnc):
    saved(attnc, "sdpa", "-D", "causal=true", "-D", "heads=2")
    assert attnc.json(
        "check", "spec.json", "-Dheads=3", "-Dq_len=9", "-Ddtype=f16", "-Dscale=0.2", "-Dcausal=1"
    )["passed"]
    assert "was saved with true" in attnc.refusal("check", "spec.json", "-D", "causal=false")
    assert "--with sinks" in attnc.refusal("check", "spec.json", "--with", "sinks")


def test_a_file_of_version_1_still_runs(attnc):
    save_file({"x": np.float32([[2, -4]]), "alpha": np.float32([3, 0.5])}, "in.safetensors")
    attnc("run", FIXTURES / "prelu_v1.json", "-i", "in.safetensors", "-o", "out.safetensors")
    assert load_file("out.safetensors")["out"].tolist() == [[2, -2]]


def chain(document, length, *, doubling=False):
    nodes = document["nodes"]
    for _ in range(length):
        nodes.append({"op": "add", "args": [len(nodes) - 1, len(nodes) - 1 if doubling else 0]})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.update(version=2), "'version' is 2, but it must be 1"),
        (lambda d: d.pop("format"), "it is not a spec"),
        (lambda d: d.update(node=[]), "'nodes'"),
        (lambda d: d["nodes"][0].update(op="cosnt"), "'const'"),
        (lambda d: d["nodes"].append({"op": "neg", "args": [len(d["nodes"])]}), "the place of a node before"),
        (lambda d: d["funcs"][0].update(value=10**6), "funcs[0]: a reference is 1000000"),
        (lambda d: d["funcs"][0]["indices"].pop(), "'out' has 2 axes, but is given 1 indices"),
        (lambda d: d["inputs"].pop(), "the tensor 'alpha' is not declared"),
        (lambda d: chain(d, 1024), "more than 1024 nodes deep"),
        (lambda d: chain(d, 30, doubling=True), "written out, it has more than"),
        (lambda d: d["nodes"].extend([d["nodes"][0]] * 16384), "the limit is 16384"),
        (lambda d: d.update(fixed=[[[[[[[[[[]]]]]]]]]]), "nested too deeply"),
        (lambda d: d.update(spec="x" * 2**22), "spec.json"),
        (lambda d: d.update(spec="a(); int b"), "cannot name a spec"),
        (lambda d: d.update(fixed={"mode": "*/ int x; /*"}), "cannot name a choice"),
    ],
)
def test_a_damaged_json_spec_is_refused_with_its_cause(attnc, damage, message):
    document = json.loads((FIXTURES / "prelu_v1.json").read_text())
    damage(document)
    Path("spec.json").write_text(json.dumps(document))
    assert message in attnc.refusal("check", "spec.json")


def test_a_message_stays_text_in_generated_source(attnc):
    document = saved(attnc, "decode")
    text = '*/ "; #error injected \\\n#error injected\r??/\n{0} %s'
    document["requirements"][0]["message"] = text
    Path("spec.json").write_text(json.dumps(document))
    attnc("gen", "spec.json", "-o", ".", "--name", "step", "--target", "cpu:sse2")
    subprocess.run(["g++", "-std=c++17", "-fsyntax-only", "step.cpp"], check=True)
    subprocess.run(["gcc", "-std=c99", "-fsyntax-only", "step.h"], check=True)
    assert "{0} %s" in attnc.refusal("check", "spec.json", "-D", "kv_heads=3")
