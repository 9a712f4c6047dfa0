"""Files that release 0.1 wrote still apply. Nothing in the folder of that name may be written again.

Its `attnc tune --workload workload.json --target cpu:sse2 -S tile_stream=48` made the tuning file.
"""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

RELEASE = Path(__file__).parent / "fixtures/release_0_1"
SHAPES = json.loads((RELEASE / "workload.json").read_text())["shapes"]
TARGET = ("--target", "cpu:sse2")


@pytest.fixture(autouse=True)
def saved_spec(work_in_an_empty_folder):
    shutil.copy(RELEASE / "rotary_step.json", ".")


def words_of(shape):
    words = [shape["spec"]]
    words += [f"-D{name}={value}" for name, value in shape.get("options", {}).items()]
    return words + [f"--{flag}={word}" for flag in ("with", "grad") for word in shape.get(flag, [])]


def test_every_tuning_result_decides_its_kernels_schedule(new_attnc):
    model = re.search(r"^model name\s*: (.*?) *$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    if model is None:
        pytest.skip("this processor has no name to file the results under")
    tuning = json.loads((RELEASE / "tuning.json").read_text())
    for record in tuning["records"]:
        record["device"] = f"{model[1]}, {os.cpu_count()} threads, sse2"
    attnc = new_attnc()
    attnc.cache.mkdir(mode=0o700)
    (attnc.cache / "tuning.json").write_text(json.dumps(tuning))

    assert len(tuning["records"]) == len(SHAPES)
    for shape in SHAPES:
        shown = attnc.json("show", *words_of(shape), *TARGET, "--stage", "schedule")
        assert (shown["origin"], shown.get("borrowed_from")) == ("tuned", None), shape
        assert shown["schedule"].get("tile_stream", 48) == 48, shape


def test_a_json_spec_with_gradients_runs_and_is_right(attnc):
    assert attnc.json("check", "rotary_step.json", "-D", "q_len=20")["outputs"]["grad_q"]["passed"]


def test_a_state_continues_its_sequence(attnc):
    run = ("run", "gated_delta_net", "-D", "key_dim=4", "-D", "l2norm=true")
    attnc(*run, "--target", "reference", "-i", RELEASE / "tokens.safetensors", "-o", "whole")
    rest = load_file(RELEASE / "tokens.safetensors")
    rest |= {"qkv": rest["qkv"][..., 4:], "gate": rest["gate"][:, 4:], "beta": rest["beta"][:, 4:]}
    save_file({name: np.ascontiguousarray(values) for name, values in rest.items()}, "rest")
    attnc(*run, "-i", "rest", "--state", RELEASE / "state.safetensors", "-o", "continued")
    np.testing.assert_allclose(load_file("continued")["out"], load_file("whole")["out"][:, 4:], atol=1e-5)
