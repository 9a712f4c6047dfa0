import os
import tempfile

import pytest
import torch

# The cache is placed once, at a process's first kernel.
os.environ.setdefault("ATTNC_CACHE_DIR", (CACHE := tempfile.TemporaryDirectory()).name)


@pytest.fixture(autouse=True)
def same_draws_and_a_fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()
