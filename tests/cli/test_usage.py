"""Help, mistakes on the command line, `list` and `show`."""

import re
from pathlib import Path

import pytest

COMMANDS = ["list", "show", "run", "check", "bench", "tune", "gen", "cache"]


def test_version_has_three_numbers(attnc):
    assert re.fullmatch(r"attnc \d+\.\d+\.\d+\n", attnc("--version"))


@pytest.mark.parametrize("command", COMMANDS)
def test_help_covers_the_command(attnc, command):
    assert f"\n  {command} " in attnc("--help")
    assert f"Usage: attnc {command} " in attnc(command, "--help")


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_mentions_every_flag(attnc, command):
    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    assert [flag for flag in re.findall(r"--[a-z]+", attnc(command, "--help")) if flag not in manual] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "'attnc' needs a command"),
        ("cache", "'attnc cache' needs a command"),
        ("shwo sdpa", "unknown command 'shwo'; did you mean 'show'?"),
        ("cache claer", "unknown command 'claer'; did you mean 'clear'?"),
        ("show", "SPEC is required"),
        ("show sdpa decode", "unexpected argument 'decode'"),
        ("show spda", "unknown spec 'spda'; did you mean 'sdpa'?"),
        ("show sdpa --stage tile", "unknown stage 'tile'; did you mean 'tiles'?"),
        ("show sdpa --stage", "--stage: 1 required STAGE missing"),
        ("bench --thread=2 sdpa", "unknown flag '--thread'; did you mean '--threads'?"),
        ("run sdpa --ouptut x", "unknown flag '--ouptut'; did you mean '--output'?"),
        ("run sdpa -i x", "--output is required"),
        ("show sdpa -D causal", "the -D setting 'causal' must have the form KEY=VALUE"),
        ("show sdpa -D casual=true", "unknown option 'casual'; did you mean 'causal'?"),
        ("show sdpa -D heads=many", "'heads' is 'many', but it must be an integer"),
        ("show sdpa -D heads=6 -D kv_heads=4", "'kv_heads' must divide 'heads'"),
        ("show sdpa -S split=2", "unknown schedule choice 'split'; did you mean 'splits'?"),
        ("show sdpa -S splits=0", "'splits' is 0, but it must be from 1 to"),
        ("show sdpa --target refrence", "did you mean 'reference'?"),
        ("show sdpa --target cpu:avx3", "unknown target 'cpu:avx3'; did you mean 'cpu:avx2'?"),
        ("bench sdpa --target reference", "only 'attnc run' takes it"),
        ("bench sdpa --threads 0", "'--threads' is 0, but it must be from 1 to 1024"),
        ("bench sdpa --seconds 0", "'--seconds' is 0, but it must be positive"),
        ("check sdpa --seed x", "'--seed' is 'x', but it must be an integer"),
        ("tune", "'attnc tune' needs a SPEC"),
        ("tune decode -D batch=1,0", "'batch' is 0, so there is nothing to time"),
        ("tune sdpa --list", "SPEC excludes --list"),
        ("tune --clear --export x", "--export excludes --clear"),
        ("tune sdpa --budget 1 --exhaustive", "--budget excludes --exhaustive"),
        ("tune sdpa --budget nan", "'--budget' is 'nan', but it must be a finite number"),
        ("show sdpa --grad q,kk", "did you mean 'k'"),
        ("show sdpa --pass backward", "'--pass' needs '--grad'"),
        ("show sdpa --grad q --pass back", "unknown pass 'back'"),
        ("show sdpa --grad q -S softmax=kept", "'kept'"),
        ("run sdpa -i x -o y --target cudo", "unknown target 'cudo'; did you mean 'cuda'?"),
        ("check mine.cpp", "'mine.cpp'"),
        ("check mine.txt", "'mine.txt' is not a spec's name, a .cpp file or a .json file"),
        ("show sdpa --with snks", "unknown input 'snks'; did you mean 'sinks'?"),
        ("show sdpa --with sinks --with sinks=f16", "'sinks' is given twice"),
        ("show sdpa --with bias=f23", "--with 'bias=f23': unknown"),
        ("show sdpa --with mask=f32", "'mask' has the type f32, but it must be bool"),
        ("show sdpa --with bias=f32[1,2", "the shape must end with ']'"),
        ("show sdpa --with bias=f32[1,,2]", "the extent '' must be a whole number or a dimension's name"),
        ("show sdpa --with bias=f32[-1]", "the extent '-1' must be a whole number"),
        ("show sdpa --with bias=f32[qlen,kv_len]", "unknown dimension 'qlen'; did you mean 'q_len'?"),
        ("show sdpa --with sinks=f32[batch,heads]", "of rank 2, but it must be [heads]"),
        (
            "show sdpa --with sinks=f32[q_len]",
            "'sinks' has the extent 512 on axis 0 (heads), but it must be 8",
        ),
        ("show sdpa -D kv_len=9 --with bias=f32[7]", "extent 7 on axis 0 (kv_len), but it must be 9"),
        ("show sdpa --with sinks=[4] --with alibi_slopes=[5]", "'alibi_slopes' has the extent 5"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_file(attnc, line, message):
    assert message in attnc.refusal(*line.split())
    assert list(Path().iterdir()) == []


def test_output_that_cannot_be_written_is_a_failure(attnc):
    with Path("/dev/full").open("w") as full:
        result = attnc.start("list", stdout=full)
    assert result.returncode == 1
    assert "cannot write to standard output: No space left" in result.stderr


def test_list_has_a_line_for_each_spec(attnc):
    specs = attnc.json("list")["specs"]
    assert {"sdpa", "decode", "varlen", "paged", "merge"} <= {spec["name"] for spec in specs}
    lines = [line.split(maxsplit=1) for line in attnc("list").splitlines()]
    assert lines == [[spec["name"], spec["summary"]] for spec in specs]


def test_every_spec_shows_five_different_stages(attnc):
    for spec in attnc.json("list")["specs"]:
        stages = ["signature", "algorithm", "schedule", "tiles", "source"]
        texts = [attnc("show", spec["name"], "--stage", stage) for stage in stages]
        assert len(set(texts) - {""}) == len(stages)
        assert attnc("show", spec["name"]) == texts[0]
        assert attnc.json("show", spec["name"], "--stage", "source")["text"] == texts[-1]


def test_options_set_dimensions_and_types_and_the_last_wins(attnc):
    shown = attnc.json("show", "sdpa", "-D", "heads=2", "-Dkey_dim=16", "-D", "dtype=bf16", "-D", "heads=4")
    assert shown["inputs"]["v"] == {
        "dtype": "bf16",
        "axes": ["batch", "kv_heads", "kv_len", "value_dim"],
        "shape": [1, 4, 512, 16],
    }
    assert shown["outputs"]["lse"]["dtype"] == "f32"


def test_with_switches_on_optional_inputs(attnc):
    assert list(attnc.json("show", "sdpa")["inputs"]) == ["q", "k", "v"]
    inputs = attnc.json("show", "sdpa", "--with", "sinks", "--with", "bias=f16[heads, 1, kv_len]")["inputs"]
    assert inputs["sinks"]["axes"] == ["heads"]
    assert (inputs["bias"]["dtype"], inputs["bias"]["axes"]) == ("f16", ["heads", "1", "kv_len"])


def test_with_sets_the_type_or_rank_of_a_required_input(attnc):
    paged = attnc.json("show", "paged", "--with", "k_pages=i8")["inputs"]
    assert paged["k_pages"]["dtype"] == "i8"
    assert "k_scale" in paged
    one_head = attnc.json("show", "sdpa", "--with", "q=f32[batch,q_len,key_dim]")
    assert one_head["outputs"]["out"]["axes"] == ["batch", "q_len", "value_dim"]


def test_numbers_in_with_set_dimensions(attnc):
    assert attnc.json("show", "sdpa", "--with", "q=f16[2,3,5,7]")["outputs"]["out"]["shape"] == [2, 3, 5, 7]


def test_the_schedule_says_where_a_choice_comes_from(attnc):
    show = ("show", "decode", "--stage", "schedule")
    assert attnc.json(*show)["origin"] == "estimated"
    pinned = attnc.json(*show, "-S", "splits=7")
    assert pinned["schedule"]["splits"] == 7
    assert "pinned" in pinned["text"]


def test_source_is_shown_for_any_instruction_set(attnc):
    targets = ["cpu:avx2", "cpu:avx512", "cpu:neon"]
    assert len({attnc("show", "sdpa", "--stage", "source", "--target", target) for target in targets}) == 3
