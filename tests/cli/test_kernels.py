"""`check`, `bench`, `gen`, `cache` and the demo."""

import json
import os
import resource
import subprocess
from pathlib import Path

import pytest

SMALL = ("sdpa", "-D", "heads=2", "-D", "key_dim=16", "-D", "q_len=40", "-D", "kv_len=50")
BRIEFLY = ("--seconds", "0.01")


def test_a_check_reports_an_error_that_is_small_but_real(attnc):
    report = attnc.json("check", "sdpa", "-Dq_len=20", "-Dkv_len=20")
    assert report["passed"]
    assert 0 < report["outputs"]["out"]["error"] <= report["outputs"]["out"]["tolerance"]


def test_check_takes_described_inputs_and_pins(attnc):
    described = ("--with", "bias=f16[heads,1,kv_len]", "--with", "sinks", "-S", "splits=2")
    rows = [line.split() for line in attnc("check", *SMALL, *described).splitlines()[2:]]
    assert [(row[0], row[-1]) for row in rows] == [("out", "ok"), ("lse", "ok")]


def test_the_seed_chooses_the_inputs(attnc):
    first, again, other = (attnc.json("check", *SMALL, "--seed", seed)["outputs"] for seed in (1, 1, 2))
    assert first == again
    assert first != other


def test_a_failed_check_prints_its_report_and_exits_1(attnc):
    # In f32 this cap rounds to 0, which means none. The float64 reference applies it.
    result = attnc.start("check", *SMALL, "-D", "softcap=1e-60", "--json")
    assert result.returncode == 1
    assert not json.loads(result.stdout)["passed"]
    assert result.stderr.startswith("error: the kernel disagrees with the reference")


@pytest.mark.parametrize("command", ["check", "bench", "tune"])
def test_tensors_larger_than_the_machine_are_not_attempted(attnc, command):
    result = attnc.start(command, "decode", "-D", "kv_len=100000000000")
    assert result.returncode == 1
    assert result.stderr.startswith("error: out of memory: the tensors of decode")
    assert "take 745.1 TiB" in result.stderr


def test_bench_relates_its_rates_to_the_work(attnc):
    report = attnc.json("bench", *SMALL, *BRIEFLY)
    assert report["flops"] == 2 * (2 * 40 * 50) * (16 + 16)
    assert report["bytes"] == 4 * 2 * (16 * (40 + 50 + 50 + 40) + 40)
    assert report["gflops_per_second"] == pytest.approx(report["flops"] / report["seconds"] / 1e9)
    assert report["gigabytes_per_second"] == pytest.approx(report["bytes"] / report["seconds"] / 1e9)


def test_bench_reports_the_schedule_and_its_workspace(attnc):
    few, many = (attnc.json("bench", "decode", *BRIEFLY, "-S", f"splits={n}") for n in (2, 64))
    assert (few["schedule"]["splits"], many["schedule"]["splits"]) == (2, 64)
    assert few["workspace_bytes"] < many["workspace_bytes"]


def test_a_kernel_is_compiled_once_until_the_cache_is_cleared(new_attnc):
    attnc = new_attnc()
    assert attnc.json("cache", "info")["kernels"] == 0
    first = attnc("bench", *SMALL, *BRIEFLY)
    for part in ("GFLOP/s", "GB/s", "(estimated)", "workspace", "to compile"):
        assert part in first
    assert "to load from the cache" in attnc("bench", *SMALL, *BRIEFLY)

    info = attnc.json("cache", "info")
    assert (info["folder"], info["kernels"]) == (str(attnc.cache), 1)
    assert 0 < info["bytes"] < info["limit"]
    assert str(attnc.cache) in attnc("cache", "info")
    assert attnc("cache", "clear") == f"removed 1 kernel from {attnc.cache}\n"
    assert attnc.json("bench", *SMALL, *BRIEFLY)["compiled"]


def test_gen_makes_its_folder_and_three_files_that_build(attnc):
    report = attnc.json("gen", "decode", "-D", "kv_len=64,65536", "-o", "a/b", "--name", "step")
    assert report["files"] == ["a/b/step.cpp", "a/b/step.h", "a/b/step.json"]
    assert sorted(map(str, Path("a/b").iterdir())) == report["files"]
    assert "65536" in Path("a/b/step.json").read_text()
    subprocess.run(["gcc", "-fsyntax-only", "-x", "c", "a/b/step.h"], check=True)
    subprocess.run(["g++", "-fsyntax-only", "a/b/step.cpp"], check=True)


def test_gen_names_files_after_the_spec(attnc):
    assert attnc("gen", "merge", "-o", "out").split()[1::2] == [
        "out/merge.cpp",
        "out/merge.h",
        "out/merge.json",
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-D heads=2,4", "'heads' is a list, but the shapes of one kernel may differ in run-time dimensions"),
        ("-D dtype=f16,f32", "'dtype' is a list"),
        ("-D kv_len=64,", "'kv_len' is '', but it must be an integer"),
        ("--name ../up", "'../up'"),
    ],
)
def test_a_refused_gen_makes_no_folder(attnc, flags, message):
    assert message in attnc.refusal("gen", "decode", "-o", "out", *flags.split())
    assert list(Path().iterdir()) == []


def test_gen_refuses_a_file_for_its_folder(attnc):
    Path("out").write_text("mine")
    assert "cannot make the folder 'out'" in attnc.refusal("gen", "merge", "-o", "out")
    assert Path("out").read_text() == "mine"


def test_gen_replaces_no_file_unless_it_can_write_all(attnc):
    Path("merge.cpp").write_text("older")
    Path("merge.json").mkdir()
    assert "merge.json" in attnc.refusal("gen", "merge", "-o", ".")
    assert sorted(map(str, Path().iterdir())) == ["merge.cpp", "merge.json"]
    assert Path("merge.cpp").read_text() == "older"


def test_gen_removes_its_new_folder_when_a_write_fails(attnc):
    result = attnc.start("gen", "merge", "-o", "a/b/", limits={resource.RLIMIT_FSIZE: 100})
    assert result.returncode == 1
    assert "File too large" in result.stderr
    assert list(Path().iterdir()) == []


def test_the_demo_agrees_with_the_reference(attnc):
    environment = os.environ | {"ATTNC_CACHE_DIR": str(attnc.cache)}
    output = subprocess.check_output([attnc.program.with_name("attnc_demo")], env=environment, text=True)
    assert "agrees with the float64 reference" in output
    assert "GFLOP/s" in output


def test_the_readme_shows_the_variant_that_the_demo_compiles():
    root = Path(__file__).resolve().parents[2]
    variant = (root / "README.md").read_text().split("```cpp\n")[1].split("```")[0]
    assert "softmax" in variant
    assert variant in (root / "examples" / "demo.cpp").read_text()
