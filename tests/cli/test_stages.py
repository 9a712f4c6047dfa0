"""Pins and tuned choices that name a stage."""

import re

STEP = ("sdpa", "--grad", "q,k,v", "-D", "heads=1", "-D", "key_dim=8", "-D", "q_len=40", "-S", "passes=2")


def choices_by_stage(attnc, *words):
    """The lines that are not estimates, by the first tensor that each stage writes."""
    stages = attnc("show", *words, "--stage", "schedule").split("stage ")[1:]
    found = {
        re.search(r"\d+ \w+ (\w+)", text)[1]: re.findall(r"tile_\S+ \((?:pinned|tuned)\)", text)
        for text in stages
    }
    return {name: lines for name, lines in found.items() if lines}


def test_a_pin_reaches_the_stage_that_it_names_and_a_plain_one_only_the_main_stage(attnc):
    pins = ("-S", "tile_stream=24", "-S", "grad_q.tile_stream=12", "-S", "lse.tile_rows=32")
    assert choices_by_stage(attnc, *STEP, *pins) == {
        "saved_peak": ["tile_rows=32 (pinned)"],
        "grad_k": ["tile_stream=24 (pinned)"],
        "grad_q": ["tile_stream=12 (pinned)"],
    }
    assert attnc.json("check", *STEP, *pins)["passed"]


def test_a_pin_must_name_a_stage_of_one_pass_or_the_other(attnc):
    show = ("show", *STEP, "--stage", "schedule")
    assert "unknown stage 'grad_qq'; did you mean 'grad_q'?" in attnc.refusal(*show, "-S", "grad_qq.splits=2")
    assert "for the whole kernel" in attnc.refusal(*show, "-S", "grad_q.passes=1")
    attnc(*show, "--pass", "forward", "-S", "grad_q.splits=2")
    attnc(*show, "--pass", "backward", "-S", "out.splits=2")


def test_the_tuner_tries_the_other_heavy_stages_and_keeps_to_their_pins(new_attnc):
    attnc = new_attnc()
    pins = ["lanes=rows", "tile_rows=16", "tile_stream=32", "splits=1"]
    pins += ["out.tile_rows=16", "out.tile_stream=32", "grad_q.tile_rows=16"]
    flags = [word for pin in pins for word in ("-S", pin)]
    (record,) = attnc.json("tune", *STEP, *flags, "--exhaustive")["records"]
    trials = [trial["schedule"].split() for trial in record["trials"]]
    assert all(set(pins) <= set(trial) for trial in trials)
    assert any(word.startswith("grad_q.tile_stream=") for trial in trials for word in trial)
    assert "tile_rows=16 (tuned)" in choices_by_stage(attnc, *STEP)["grad_q"]
