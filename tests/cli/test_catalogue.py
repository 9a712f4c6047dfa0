"""What the program does with every spec, with a state, and with a mask."""

import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file


@pytest.mark.parametrize("share", range(4))
@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_every_spec_passes_its_check_with_no_flags(attnc, monkeypatch, target, share):
    monkeypatch.setenv("ATTNC_CUDA_DRIVER", str(Path(os.environ["ATTNC_BUILD_DIR"], "libgpusim.so")))
    for spec in attnc.json("list")["specs"][share::4]:
        assert attnc.json("check", spec["name"], "--target", target)["passed"], spec


def test_a_run_continues_from_the_output_of_an_earlier_one(attnc):
    for name, tokens in ("first", [1, 2]), ("second", [3]):
        save_file(
            {"x": np.float32([[tokens]]), "weight": np.float32([[[100, 10, 1]]])}, f"{name}.safetensors"
        )
    attnc("run", "causal_conv", "-i", "first.safetensors", "-o", "out.safetensors")
    again = ["run", "causal_conv", "-i", "second.safetensors", "-o", "out.safetensors", "--state"]
    attnc(*again, "out.safetensors")
    assert load_file("out.safetensors")["out"].item() == 123
    assert "no tensor 'next_conv_state'" in attnc.refusal(*again, "first.safetensors")


TILES = ["--stage", "mask", "-Dheads=1", "-Dq_len=64", "-Dkv_len=64", "-Stile_rows=16", "-Stile_stream=16"]


def test_the_mask_shows_skipped_partial_and_whole_tiles(attnc):
    assert attnc("show", "sdpa", "-Dcausal=true", *TILES).split("\n")[2:6] == [
        "  +...",
        "  #+..",
        "  ##+.",
        "  ###+",
    ]
    assert attnc("show", "documents", *TILES).split("\n")[2:5] == ["  #...", "  .#..", "  ..#."]


def test_the_mask_is_drawn_as_svg(attnc):
    attnc("show", "sdpa", "-Dcausal=true", *TILES, "-o", "mask.svg")
    kinds = [shape.get("class") for shape in ElementTree.parse("mask.svg").iter()]
    assert (kinds.count("partial"), kinds.count("whole")) == (4, 6)
    assert "only '--stage mask'" in attnc.refusal("show", "sdpa", "-o", "other.svg")
    assert "no mask to show" in attnc.refusal("show", "prelu", "--stage", "mask", "-o", "other.svg")
    assert not Path("other.svg").exists()
