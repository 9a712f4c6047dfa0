"""CUDA targets, under the PTX interpreter and on a machine that lacks the driver or NVRTC."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

SMALL = ("decode", "-D", "dtype=f16", "-D", "heads=2", "-D", "key_dim=16", "-D", "kv_len=600")
CUDA = ("--target", "cuda")
RUN = ("run", "decode", "-i", "in", "-o", "out")


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    monkeypatch.setenv("ATTNC_CUDA_DRIVER", str(Path(os.environ["ATTNC"]).with_name("libgpusim.so")))
    monkeypatch.setenv("GPUSIM_ARCH", "sm_80")


@pytest.fixture(
    params=[
        ("ATTNC_CUDA_DRIVER", "/no/such/driver.so", "cannot load the CUDA driver"),
        ("ATTNC_CUDA_DRIVER", "libm.so.6", "lacks cuInit"),
        ("GPUSIM_DEVICES", "0", "cuInit failed with CUDA_ERROR_NO_DEVICE"),
        ("ATTNC_NVRTC", "/no/such/nvrtc.so", "cannot load NVRTC"),
    ],
    ids=["no driver", "not a driver", "no GPU", "no NVRTC"],
)
def lack(request, monkeypatch, interpreter):
    """Takes away one thing that CUDA needs, and gives what attnc must say of it."""
    variable, value, complaint = request.param
    monkeypatch.setenv(variable, value)
    return complaint


def write_inputs(lengths):
    random = np.random.default_rng(0)
    shapes = {"q": (2, 2, 16), "k": (2, 2, 40, 16), "v": (2, 2, 40, 16)}
    tensors = {name: random.standard_normal(shape, dtype=np.float32) for name, shape in shapes.items()}
    save_file(tensors | {"kv_lengths": np.array(lengths, np.int32)}, "in")


def assert_matches_the_reference(attnc):
    attnc("run", "decode", "-i", "in", "-o", "wanted", "--target", "reference")
    found, wanted = load_file("out"), load_file("wanted")
    assert found.keys() == wanted.keys()
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], atol=1e-5)


@pytest.mark.parametrize("target", ["cuda", "auto", "cuda:sm_75"])
def test_run_launches_kernels_and_says_nothing_of_it(attnc, monkeypatch, target):
    monkeypatch.setenv("GPUSIM_COUNTERS", "launches")
    write_inputs([40, 7])
    result = attnc.start(*RUN, "--target", target)
    assert (result.returncode, result.stderr) == (0, "")
    assert Path("launches").read_text()
    assert_matches_the_reference(attnc)


def test_run_reports_a_bad_length_and_writes_nothing(attnc):
    write_inputs([40, 41])
    assert "'kv_lengths' has 41" in attnc.refusal(*RUN, *CUDA)
    assert not Path("out").exists()


def test_cuda_says_what_the_machine_lacks(attnc, lack):
    write_inputs([40, 7])
    result = attnc.start(*RUN, *CUDA)
    assert result.returncode == 1
    assert result.stderr.startswith("error: ")
    assert lack in result.stderr
    assert not Path("out").exists()


def test_auto_falls_back_to_the_cpu_and_says_so_once(attnc, lack):
    write_inputs([40, 7])
    result = attnc.start(*RUN, "--target", "auto")
    assert result.returncode == 0
    (warning,) = result.stderr.splitlines()
    assert "falls back to the CPU" in warning
    assert lack in warning
    assert_matches_the_reference(attnc)


def test_source_for_a_named_gpu_needs_nothing(attnc, lack):
    assert "__global__" in attnc("show", *SMALL, "--target", "cuda:sm_80", "--stage", "source")


def test_show_gives_the_ptx_and_the_registers_with_no_driver(attnc, monkeypatch):
    monkeypatch.setenv("ATTNC_CUDA_DRIVER", "/no/such/driver.so")
    show = ("show", *SMALL, "--target", "cuda:sm_80", "--stage")
    assert ".target sm_80" in attnc(*show, "ptx")
    assert "0 bytes spill stores" in attnc(*show, "registers")
    assert "needs a CUDA target" in attnc.refusal("show", *SMALL, "--stage", "ptx")


def test_a_newer_gpus_code_is_refused(attnc):
    assert "is sm_80, so it cannot run" in attnc.refusal("check", *SMALL, "--target", "cuda:sm_90")


def test_check_passes(attnc):
    assert attnc.json("check", *SMALL, *CUDA)["passed"]


def test_bench_compiles_once_and_times_on_the_gpus_clock(new_attnc):
    attnc = new_attnc()
    first, again = (attnc.json("bench", *SMALL, *CUDA, "--seconds", "0.01") for _ in range(2))
    assert first["target"] == "cuda:sm_80"
    assert (first["compiled"], again["compiled"]) == (True, False)
    # The interpreter's clock counts work, so it gives the same time on every run.
    assert first["seconds"] == pytest.approx(again["seconds"], rel=1e-4)


def test_a_tuned_schedule_serves_only_its_model_of_gpu(new_attnc, monkeypatch):
    attnc = new_attnc()
    (record,) = attnc.json("tune", *SMALL, *CUDA, "--budget", "0.01")["records"]
    assert record["device"].startswith("gpusim")

    def origin(target):
        return attnc.json("show", *SMALL, "--target", target, "--stage", "schedule")["origin"]

    assert [origin(target) for target in ("cuda", "cuda:sm_80", "cpu")] == ["tuned", "tuned", "estimated"]
    monkeypatch.setenv("GPUSIM_ARCH", "sm_120")
    assert origin("cuda") == "estimated"


def test_a_gpu_without_memory_pools_runs_kernels(attnc, monkeypatch):
    monkeypatch.setenv("GPUSIM_POOLS", "0")
    assert attnc.json("check", *SMALL, *CUDA, "-S", "splits=3")["passed"]


@pytest.mark.parametrize("arch", ["sm_87", "sm_103", "sm_110", "sm_121"])
def test_recent_and_embedded_gpus_are_targets(attnc, arch):
    source = attnc("show", "sdpa", "-D", "dtype=f16", "--target", f"cuda:{arch}", "--stage", "source")
    assert "mma.sync" in source


def fake_nvrtc(folder, major):
    """A library that tells its version and can do nothing else, so that attnc names its file in an error."""
    folder.mkdir(parents=True)
    source = f"int nvrtcVersion(int* a, int* b) {{ *a = {major}; *b = 0; return 0; }}"
    library = folder / f"libnvrtc.so.{major}"
    command = ["cc", "-shared", "-xc", "-", "-o", library, f"-Wl,-soname,{library.name}"]
    subprocess.run(command, input=source, text=True, check=True)
    return library


def test_nvrtc_is_no_newer_than_the_driver_and_is_found_in_a_wheel(attnc, monkeypatch, tmp_path):
    monkeypatch.setenv("GPUSIM_VERSION", "12040")
    in_wheel = fake_nvrtc(tmp_path / "venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib", 12)
    too_new = fake_nvrtc(tmp_path / "toolkit/lib64", 13)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "toolkit"))
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "venv"))
    result = attnc.start("check", *SMALL, *CUDA)
    # A machine with a toolkit of CUDA 12 has a real copy that comes first.
    assert result.returncode == 0 or str(in_wheel) in result.stderr

    monkeypatch.setenv("ATTNC_NVRTC", str(too_new))
    assert "the driver is for CUDA 12, so it cannot load" in attnc.start("check", *SMALL, *CUDA).stderr


def test_a_copy_of_nvrtc_that_is_loaded_already_is_preferred(attnc, monkeypatch, tmp_path):
    loaded = fake_nvrtc(tmp_path / "elsewhere", 12)
    monkeypatch.setenv("LD_PRELOAD", str(loaded))
    assert str(loaded) in attnc.start("check", *SMALL, *CUDA).stderr


def test_fp8_on_sm_89_is_converted_by_hand_for_nvrtc_12_0(attnc, monkeypatch, tmp_path):
    show = (
        "show",
        "paged",
        "-D",
        "dtype=f16",
        "--with",
        "k_pages=fp8",
        "--target",
        "cuda:sm_89",
        "--stage",
        "source",
    )
    monkeypatch.setenv("ATTNC_NVRTC", str(fake_nvrtc(tmp_path / "new", 13)))
    assert "e4m3x2" in attnc(*show)
    monkeypatch.setenv("ATTNC_NVRTC", str(fake_nvrtc(tmp_path / "old", 12)))
    assert "e4m3x2" not in attnc(*show)
