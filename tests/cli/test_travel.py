"""Tuning results on other devices and at other sizes, and the shapes that a run records."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

DECODE = ("decode", "-D", "heads=2", "-D", "key_dim=16", "-D", "batch=2", "-D", "kv_len=1000")
BRIEFLY = ("--budget", "0.001")


def shown(attnc, *words):
    return attnc.json("show", *words, "--stage", "schedule")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A tuning file with one result, whose step no estimate would choose."""
    folder = tmp_path_factory.mktemp("tuned")
    environment = os.environ | {"ATTNC_CACHE_DIR": str(folder)}
    environment.pop("OMP_NUM_THREADS", None)
    command = [os.environ["ATTNC"], "tune", *DECODE, "-S", "tile_stream=48", *BRIEFLY]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return (folder / "tuning.json").read_text()


def bring(attnc, exported, **changes):
    """Imports the result with parts of its device's name changed, and gives what attnc says."""
    file = json.loads(exported)
    (record,) = file["records"]
    parts = dict(zip(("model", "threads", "code"), record["device"].rsplit(", ", 2), strict=True))
    record["device"] = ", ".join((parts | {k: v.format(parts[k]) for k, v in changes.items()}).values())
    Path("tuned.json").write_text(json.dumps(file))
    return attnc("tune", "--import", "tuned.json")


def test_a_result_serves_the_same_processor_at_another_clock_speed(new_attnc, exported):
    attnc = new_attnc()
    assert "1 of 1 tuning result applies on this machine" in bring(attnc, exported, model="{} @ 9.90GHz")
    found = shown(attnc, *DECODE)
    assert found["schedule"]["tile_stream"] == 48
    assert "borrowed from a like device" in found["text"]
    assert "1 of 1 tuning result applies to this kernel" in attnc("gen", *DECODE, "-o", ".")
    assert "tile_stream=48" in Path("decode.json").read_text()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"model": "Another CPU"}, "tuned on the processor 'Another CPU', not"),
        ({"threads": "4000 threads"}, "tuned with 4000 threads, not"),
        ({"code": "portable512"}, "tuned for the target cpu:portable512, not"),
    ],
)
def test_import_and_gen_say_why_a_result_does_not_apply(new_attnc, exported, change, reason):
    attnc = new_attnc()
    for report in (bring(attnc, exported, **change), attnc("gen", *DECODE, "-o", ".")):
        assert "0 of 1 tuning result" in report
        assert f"1 unused: {reason}" in report
    assert shown(attnc, *DECODE)["origin"] == "estimated"
    unused = attnc.json("gen", *DECODE, "-D", "dtype=f16", "-o", ".")["unused"]
    assert unused == [{"count": 1, "reason": "for other types, options or compile-time dimensions"}]


def test_a_result_serves_the_buckets_near_its_own(new_attnc, exported):
    attnc = new_attnc()
    bring(attnc, exported)
    assert "borrowed_from" not in shown(attnc, *DECODE)
    near = shown(attnc, *DECODE, "-D", "batch=3")
    assert near["schedule"]["tile_stream"] == 48
    assert near["borrowed_from"] == "the nearest bucket, up to batch=2 kv_len=1024"
    assert shown(attnc, *DECODE, "-D", "batch=16")["origin"] == "estimated"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two processors")
def test_a_result_for_one_thread_is_kept_as_that(new_attnc):
    attnc = new_attnc()
    (record,) = attnc.json("tune", *DECODE, "--threads", "1", *BRIEFLY)["records"]
    assert ", 1 threads, " in record["device"]
    assert shown(attnc, *DECODE, "--threads", "1")["origin"] == "tuned"
    assert shown(attnc, *DECODE, "--threads", "2")["origin"] == "estimated"


@pytest.mark.parametrize("is_saved", [False, True], ids=["catalogue", "own spec"])
def test_a_run_records_each_bucket_once_and_tune_takes_the_file(new_attnc, monkeypatch, is_saved):
    attnc = new_attnc()
    small = ("-D", "heads=2", "-D", "key_dim=16", "--with", "bias=f32[1,kv_len]")
    spec = ("sdpa", "-D", "causal=true")
    if is_saved:
        attnc("show", *spec, *small, "-D", "softcap=9", "--stage", "algorithm", "--json", "-o", "own.json")
        spec = ("own.json",)
    monkeypatch.setenv("ATTNC_RECORD", "shapes.json")
    for keys in (20, 30, 200):
        k = np.ones((1, 2, keys, 16), np.float16)
        np.savez("in.npz", q=k[:, :, :3], k=k, v=k, bias=np.ones((1, keys), np.float32))
        attnc("run", *spec, "-i", "in.npz", "-o", "out")
    recorded = Path("shapes.json").read_text()
    assert [shape["options"]["kv_len"] for shape in json.loads(recorded)["shapes"]] == [20, 200]

    assert len(attnc.json("tune", "--workload", "shapes.json", *BRIEFLY)["records"]) == 2
    assert Path("shapes.json").read_text() == recorded
    found = shown(attnc, *spec, *small, "-D", "dtype=f16", "-D", "q_len=3", "-D", "kv_len=30")
    assert (found["origin"], found.get("borrowed_from")) == ("tuned", None)


def test_a_file_that_is_no_workload_is_left_alone(attnc, monkeypatch):
    Path("notes.txt").write_text("mine")
    monkeypatch.setenv("ATTNC_RECORD", "notes.txt")
    result = attnc.start("check", "prelu")
    assert result.returncode == 0
    assert "cannot record a call of prelu in 'notes.txt'" in result.stderr
    assert Path("notes.txt").read_text() == "mine"
