"""`attnc tune`: shapes, workloads and stored results. No test depends on which schedule wins."""

import json
from pathlib import Path

import pytest

DECODE = ("decode", "-D", "heads=2", "-D", "key_dim=16")
BRIEFLY = ("--budget", "0.01")
GOOD_SHAPE = {"spec": "decode", "options": {"kv_len": 64}}


def origin(attnc, *words):
    return attnc.json("show", *words, "--stage", "schedule")["origin"]


def workload(*shapes):
    return json.dumps({"version": 1, "shapes": shapes})


def test_later_commands_use_the_winner_within_its_bucket(new_attnc):
    attnc = new_attnc()
    result = attnc.start("tune", *DECODE, "-D", "kv_len=1000", *BRIEFLY)
    assert result.returncode == 0, result.stderr
    assert "tuning 1 of 1: decode" in result.stderr
    assert "best" in result.stderr

    (record,) = attnc.json("tune", "--list")["records"]
    (winner,) = (line for line in result.stdout.splitlines() if line.startswith("*"))
    assert record["schedule"] in winner
    assert all(trial["schedule"] in result.stdout for trial in record["trials"])
    assert f"{record['schedule']} (tuned)" in attnc("bench", *DECODE, "-D", "kv_len=900", "--seconds", "0.01")
    assert origin(attnc, *DECODE, "-D", "kv_len=900") == "tuned"
    assert origin(attnc, *DECODE, "-D", "kv_len=9000") == "estimated"


def test_show_finds_the_result_for_an_input_whose_dimension_is_one(new_attnc):
    attnc = new_attnc()
    shape = ("sdpa", "-D", "batch=1", "-D", "q_len=8", "-D", "kv_len=64", "--with", "bias")
    attnc("tune", *shape, *BRIEFLY)
    assert origin(attnc, *shape) == "tuned"


def test_lists_give_every_combination_once_per_bucket(new_attnc):
    result = new_attnc().start(
        "tune", *DECODE, "-D", "batch=1,4", "-D", "kv_len=1024,1000,4096", *BRIEFLY, "--json"
    )
    buckets = [record["bucket"] for record in json.loads(result.stdout)["records"]]
    assert buckets == [{"batch": batch, "kv_len": kv_len} for batch in (1, 4) for kv_len in (1024, 4096)]
    assert result.stderr.count("skipping") == 2


def test_an_exhaustive_search_varies_only_what_is_not_pinned(new_attnc):
    pins = ["lanes=width", "tile_rows=1", "tile_stream=32"]
    flags = [word for pin in pins for word in ("-S", pin)]
    (record,) = new_attnc().json("tune", *DECODE, "-D", "kv_len=512", *flags, "--exhaustive")["records"]
    assert len({trial["schedule"] for trial in record["trials"]}) > 1
    assert all(set(pins) <= set(trial["schedule"].split()) for trial in record["trials"])


def test_a_workload_combines_with_the_command_line(new_attnc):
    attnc = new_attnc()
    Path("w.json").write_text(
        workload(
            {"options": {"kv_len": [256, 1024], "heads": 64}, "with": ["sinks"]},
            {"spec": "sdpa", "options": {"q_len": 8, "kv_len": 64, "causal": True}},
        )
    )
    records = attnc.json("tune", *DECODE, "--workload", "w.json", *BRIEFLY)["records"]
    assert [record["spec"] for record in records] == ["decode", "decode", "sdpa"]
    assert origin(attnc, *DECODE, "-D", "kv_len=256", "--with", "sinks") == "tuned"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "parse error at line 1"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "the content is [], but it must be an object"),
        ('{"shapes": []}', "'version' is missing"),
        ('{"version": 2, "shapes": []}', "'version' is 2, but it must be 1"),
        ('{"version": 1, "shape": []}', "unknown field 'shape'; did you mean 'shapes'?"),
        (workload(), "'shapes' is [], but it must be a list of one or more objects"),
        (workload(GOOD_SHAPE, 7), "shapes[1]: it is 7, but it must be an object"),
        (workload(GOOD_SHAPE, {}), "shapes[1]: 'spec' is missing"),
        (workload(GOOD_SHAPE, {"spec": 1}), "'spec' is 1, but it must be a string"),
        (workload(GOOD_SHAPE, {"spec": "decod"}), "did you mean 'decode'?"),
        (workload(GOOD_SHAPE | {"option": {}}), "did you mean 'options'?"),
        (workload(GOOD_SHAPE | {"options": []}), "'options' is [], but it must be an object"),
        (workload(GOOD_SHAPE | {"options": {"batch": []}}), "'batch' is [], but it must be a number"),
        (workload(GOOD_SHAPE | {"options": {"batch": [1, -1]}}), "shapes[0]: 'batch' is -1"),
        (workload(GOOD_SHAPE | {"with": "sinks"}), "'with' is \"sinks\", but it must be a list of strings"),
        (workload(GOOD_SHAPE | {"options": {"batch": [1] * 40, "heads": [1] * 40}}), "1024 combinations"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_workload_is_refused_before_any_tuning(new_attnc, content, message):
    attnc = new_attnc()
    Path("w.json").write_text(content)
    refusal = attnc.refusal("tune", "--workload", "w.json")
    assert refusal.startswith("error: 'w.json': ")
    assert message in refusal
    assert attnc("tune", "--list") == "nothing has been tuned\n"


def test_results_move_between_caches_and_outlive_kernels(new_attnc):
    here, there = new_attnc(), new_attnc()
    records = here.json("tune", *DECODE, *BRIEFLY)["records"]
    here("cache", "clear")
    assert here.json("cache", "info")["tuning_results"] == 1
    assert here("tune", "--export", "tuned.json") == "exported 1 result to tuned.json\n"

    assert there.json("tune", "--import", "tuned.json") == {"file": "tuned.json", "imported": 1}
    assert origin(there, *DECODE) == "tuned"
    assert records[0]["schedule"] in there("tune", "--list")

    Path("cut.json").write_text(Path("tuned.json").read_text()[:-9])
    assert "'cut.json' is not a valid tuning file" in there.refusal("tune", "--import", "cut.json")
    assert there.json("tune", "--list")["records"] == records

    assert there.json("tune", "--clear")["removed"] == 1
    assert origin(there, *DECODE) == "estimated"

    Path("odd.json").write_text(Path("tuned.json").read_text().replace('"decode"', '"de\\u001bcode"'))
    there("tune", "--import", "odd.json")
    assert "de\\x1bcode" in there("tune", "--list")


def test_results_that_cannot_be_stored_are_printed_and_the_command_fails(new_attnc):
    attnc = new_attnc()
    attnc.cache.write_text("a file where the folder should be")
    result = attnc.start("tune", *DECODE, *BRIEFLY)
    assert result.returncode == 1
    assert "(estimated)" in result.stdout
    assert "error: the results could not be stored" in result.stderr
