"""usage: seeds.py ATTNC FOLDER. Writes well-formed files for each fuzzer to start from."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

SPECS = [
    "prelu",
    "merge --grad parts",
    "paged -D causal=true",
    "sdpa -D dropout=0.1 --with bias",
    "linear_attention --with beta --with state",
    "paged_append",
]


def tensor_files(folder: Path) -> None:
    arrays = {"q": np.arange(6, dtype=np.float32).reshape(2, 3), "mask": np.array([True]), "n": np.array(3)}
    save_file(arrays, folder / "plain.safetensors", metadata={"format": "np"})
    np.savez(folder / "stored.npz", allow_pickle=False, **arrays)
    np.savez_compressed(folder / "deflated.npz", allow_pickle=False, **arrays)
    np.save(folder / "fortran.npy", np.asfortranarray(arrays["q"].astype(">f2")))


def spec_json(folder: Path, attnc: str) -> None:
    for words in map(str.split, SPECS):
        spec = json.loads(subprocess.check_output([attnc, "show", *words, "--stage", "algorithm", "--json"]))
        del spec["types"][1:]
        (folder / f"{words[0]}.json").write_text(json.dumps(spec, separators=(",", ":")))


if __name__ == "__main__":
    for name in "tensor_files", "spec_json":
        Path(sys.argv[2], name).mkdir(parents=True, exist_ok=True)
    tensor_files(Path(sys.argv[2], "tensor_files"))
    spec_json(Path(sys.argv[2], "spec_json"), sys.argv[1])
