"""Plain kernels, on NumPy's arrays and PyTorch's tensors."""

import ast
import re
import subprocess
import sys
import threading
from pathlib import Path

import attnc
import numpy as np
import pytest
import torch
from attnc import _core, dsl
from formulas import attend, positions, qkv, scores_of
from torch.testing import assert_close

CHECKOUT = Path(__file__).parents[2]


def arrays(keys=45):
    return {name: x.detach().numpy() for name, x in zip("qkv", qkv(keys=keys), strict=True)}


def expected(q, k, v, scale=1.0):
    q, k, v = (torch.tensor(np.ascontiguousarray(x)) for x in (q, k, v))
    return attend(scores_of(q, k) * scale, v).numpy()


def python(*words):
    return subprocess.run([sys.executable, *words], check=True, stdout=subprocess.PIPE, text=True).stdout


def test_numpy_views_go_in_and_arrays_come_out():
    inputs = arrays()
    inputs["k"] = inputs["k"][:, :, ::-1]
    inputs["v"] = np.broadcast_to(inputs["v"][:1], inputs["v"].shape)
    out = attnc.compile("sdpa")(**inputs, bias=None, scale=0.5)["out"]
    assert type(out) is np.ndarray
    assert_close(out, expected(**inputs, scale=2.0))


def test_a_result_outlives_its_call_and_may_be_written():
    kernel, inputs = attnc.compile("sdpa"), arrays()
    for convert in np.asarray, torch.from_numpy:
        row = kernel(**{name: convert(x) for name, x in inputs.items()})["out"][1]
        kernel(**inputs, scale=9.0)
        row += 1
        assert_close(np.asarray(row), expected(**inputs)[1] + 1)


def test_an_output_whose_type_numpy_lacks_is_refused():
    @dsl.variant
    def narrowed(s):
        t = dsl.Axis("t", s.dim("steps", 8))
        s.output("y", "bf16", [t])[t] = s.input("x", [t])[t]

    with pytest.raises(TypeError, match="'y' has the type bf16, which NumPy lacks"):
        attnc.compile(narrowed)(x=np.ones(4, np.float32))


def test_bf16_tensors_come_back_as_tensors():
    q, k, v = (x.detach() for x in qkv(dtype=torch.bfloat16))
    results = attnc.compile("sdpa")(q=q, k=k, v=v)
    assert (results["out"].dtype, results["lse"].dtype) == (torch.bfloat16, torch.float32)
    assert_close(
        results["out"].float(), attend(scores_of(q.float(), k.float()), v.float()), atol=2e-2, rtol=2e-2
    )


def test_any_dlpack_tensor_is_taken():
    class Wrapped:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

    inputs = arrays()
    assert_close(
        attnc.compile("sdpa")(**{name: Wrapped(x) for name, x in inputs.items()})["out"], expected(**inputs)
    )


def test_outputs_and_updates_are_written_in_the_callers_memory():
    inputs, out = arrays(), np.empty((2, 4, 37, 16))
    assert attnc.compile("sdpa")(**inputs, outputs={"out": out})["out"] is out
    assert_close(out, expected(**inputs))

    fresh, pool = np.ones((1, 1, 2), np.float32), np.zeros((2, 1, 1, 2), np.float32)
    append = {"k": fresh, "v": fresh, "slots": np.array([1]), "k_pages": pool, "v_pages": pool.copy()}
    assert attnc.compile("paged_append")(**append)["next_k_pages"] is pool
    assert pool.ravel().tolist() == [0, 0, 1, 1]
    pool.flags.writeable = False
    with pytest.raises(ValueError, match=r"'k_pages' is written to, but it is read-only"):
        attnc.compile("paged_append")(**append)


def test_autograd_hears_of_every_write():
    fresh, pools = torch.ones(1, 1, 2), [torch.zeros(2, 1, 1, 2) for _ in "kv"]
    attnc.compile("paged_append")(
        k=fresh, v=fresh, slots=torch.tensor([1]), k_pages=pools[0], v_pages=pools[1]
    )
    assert [x._version for x in (fresh, *pools)] == [0, 1, 1]

    out, weight = torch.ones(2, 4, 37, 16, dtype=torch.float64), torch.ones((), requires_grad=True)
    loss = (out * weight).sum()
    attnc.compile("sdpa")(**arrays(), outputs={"out": out})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_numpy_scalar_is_a_number_unless_an_input_has_its_name():
    inputs = arrays()
    kernel = attnc.compile("sdpa", causal=np.False_, threads=np.int64(1))
    assert_close(kernel(scale=np.float32(0.5), **inputs)["out"], expected(**inputs, scale=2.0))
    assert not kernel(**inputs, mask=np.False_)["out"].any()


def test_new_lengths_and_scales_compile_nothing():
    kernel = attnc.compile("sdpa", causal=True, schedule={"splits": 2})
    kernel(**arrays(), scale=1.0)
    before = attnc.cache_info()["compilations"]
    for keys in range(33, 64):
        kernel(**arrays(keys), scale=1 / keys)
    assert attnc.cache_info()["compilations"] == before
    assert "splits=2" in kernel.schedule(**arrays())


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"v": np.zeros((2, 2, 5, 16))}, ValueError, "'v' has 5 on axis 2"),
        ({"baas": np.zeros(1)}, ValueError, "'bias'"),
        ({"q": [1.0]}, TypeError, "'q' is of type list"),
        ({"k": np.zeros(3, np.complex64)}, TypeError, "'k' must have the type"),
        ({"mask": np.ones(1, np.uint8)}, TypeError, "'mask' must have the type .*, not uint8"),
        ({"q": torch.ones(1, dtype=torch.uint8)}, TypeError, "not torch.uint8"),
        ({"k": np.zeros(3, ">f8")}, TypeError, "'k' cannot be shared"),
        ({"k": np.zeros(3, "f8,i1")["f0"]}, TypeError, "'k' cannot be shared"),
        ({"q": torch.ones(1, requires_grad=True)}, ValueError, "attnc.torch.function"),
    ],
)
def test_a_mistake_names_its_cause(change, error, message):
    with pytest.raises(error, match=message):
        attnc.compile("sdpa")(**arrays() | change)


def test_a_misspelt_spec_or_option_is_refused_before_any_call():
    with pytest.raises(ValueError, match="'sdpa'"):
        attnc.compile("spda")
    with pytest.raises(ValueError, match="'causal'"):
        attnc.compile("sdpa", casual=True)


def test_a_call_lets_other_threads_run():
    inputs = {name: np.ones((1, 2, 1024, 16)) for name in "qkv"}
    kernel, done, turns = attnc.compile("sdpa", threads=1), threading.Event(), []

    def call():
        turns.append("before")
        kernel(**inputs)
        turns.append("after")
        done.set()

    # With no forced switches, this thread runs only when the other gives way.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e3)
    try:
        threading.Thread(target=call).start()
        turns.append("during")
        done.wait()
    finally:
        sys.setswitchinterval(interval)
    assert turns == ["before", "during", "after"]


@dsl.variant
def banded(s):
    a = dsl.PaddedBatch(s)
    visible = (abs(a.i - a.j) <= s.param("band", 3)) & ~(a.j // 8 == 1)
    a.attend(s, dsl.softmax(a.j, a.product() / dsl.sqrt(a.heads.d.extent), visible))


def test_a_python_variant_runs_and_is_saved_for_the_program(tmp_path):
    q, k, v = (x.detach() for x in qkv())
    i, j = positions(q, k)
    wanted = attend(scores_of(q, k), v, ((i - j).abs() <= 5) & (j // 8 != 1))
    banded.save(tmp_path / "banded.json")
    for spec in banded, tmp_path / "banded.json":
        assert_close(attnc.compile(spec, band=5)(q=q, k=k, v=v)["out"], wanted)
    python("-m", "attnc", "gen", tmp_path / "banded.json", "-D", "dtype=f16", "-o", tmp_path)
    assert "banded_args" in (tmp_path / "banded.h").read_text()


def test_a_python_variant_may_scan():
    @dsl.variant
    def running_total(s):
        t = dsl.Axis("t", s.dim("steps", 8))
        x = s.input("x", [t])
        total = s.scan("total", t, [])
        total.update(total.before() + x[t])
        s.output("y", x.dtype, [t])[t] = total.after()

    assert attnc.compile(running_total)(x=np.arange(4.0))["y"].tolist() == [0, 1, 3, 6]


def test_a_python_branch_on_an_expression_raises_at_its_line():
    @dsl.variant
    def branching(s):
        if s.dim("steps", 8) > 4:
            pass

    with pytest.raises(TypeError, match="select") as caught:
        attnc.compile(branching)(x=np.zeros(1))
    assert 'if s.dim("steps", 8) > 4' in str(caught.traceback[-1].statement)


def test_the_stubs_list_what_the_module_has():
    def names(body):
        found = {
            getattr(node, "name", None) or getattr(getattr(node, "target", None), "id", "_") for node in body
        }
        found |= {node.targets[0].id for node in body if isinstance(node, ast.Assign)}
        return {name for name in found if not name.startswith("_")}

    def public(owner):
        return {name for name in vars(owner) if not name.startswith(("_", "@"))}

    stubs = ast.parse(Path(attnc.__file__).with_name("_core.pyi").read_text()).body
    assert names(stubs) == public(_core)
    for node in stubs:
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            assert names(node.body) == public(getattr(_core, node.name)), node.name


def test_a_forked_process_can_call_a_kernel():
    script = """
import attnc, numpy, os, signal
x = numpy.ones((1, 4, 256, 16))
kernel = attnc.compile("sdpa", threads=2)
kernel(q=x, k=x, v=x)
if os.fork() == 0:
    signal.alarm(60)
    os._exit(int(kernel(q=x, k=x, v=x)["out"].mean().round()) + 6)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python("-c", script) == "7\n"


def test_a_program_may_end_while_daemon_threads_are_in_calls():
    script = """
import attnc, numpy, threading
x = numpy.ones((2, 4, 37, 16))
kernel, started = attnc.compile("sdpa"), threading.Semaphore(0)
def serve():
    while True:
        kernel(q=x, k=x, v=x)
        started.release()
for _ in range(3):
    threading.Thread(target=serve, daemon=True).start()
for _ in range(30):
    started.acquire()
print("done")
"""
    assert python("-c", script) == "done\n"


def test_a_signal_ends_tuning_before_it_stores_anything(tmp_path, monkeypatch):
    script = """
import attnc, numpy, signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
x = numpy.ones((1, 4, 300, 64))
kernel = attnc.compile("sdpa", tune_seconds=60)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    kernel(q=x, k=x, v=x)
except KeyboardInterrupt:
    print("interrupted")
"""
    monkeypatch.setenv("ATTNC_CACHE_DIR", str(tmp_path))
    assert python("-c", script) == "interrupted\n"
    assert not (tmp_path / "tuning.json").exists()


def test_pytorch_is_not_imported_unasked():
    assert python("-c", "import attnc, sys; print('torch' in sys.modules)") == "False\n"


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("python", "transformers", "flash-attn", "specs", "files")),
    ],
)
def test_the_examples_in_the_manual_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)
    assert examples
    python("-c", "\n".join(examples))
