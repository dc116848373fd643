import sys
import textwrap
import types

import pytest

LLAMA = """
import torch
import torch.nn.functional as F

class Norm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.eps = torch.nn.Parameter(torch.rand(32) + 0.5), 1e-5

    def forward(self, x):
        wide = x.float()
        wide = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.eps)
        return wide.to(x.dtype) * self.weight

def rotate(x):
    half = x.shape[-1] // 2
    return torch.cat([-x[..., half:], x[..., :half]], -1)

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = Norm(), torch.nn.Linear(32, 48), torch.nn.Linear(48, 32)

    def forward(self, x):
        return x + self.down(F.silu(self.up(rotate(self.norm(x)))))

model = torch.nn.Sequential(torch.nn.Embedding(50, 32), Block(), Block()).to(DEVICE, DTYPE)
tokens = torch.randint(50, (3, 20), device=DEVICE)
optimizer = torch.optim.Adam(model.parameters())

@torch.inference_mode()
def generate():
    return model(tokens), model(tokens[:, :1])

def train():
    model(tokens).float().square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.fixture
def program(monkeypatch, tmp_path):
    """Runs source as the module `program`, after a small model's."""
    import torch

    def program(source="", device="cpu", dtype=torch.float32):
        module, path = types.ModuleType("program"), tmp_path / "program.py"
        path.write_text(text := LLAMA + textwrap.dedent(source))
        vars(module).update(DEVICE=device, DTYPE=dtype)
        monkeypatch.setitem(sys.modules, "program", module)
        torch.manual_seed(0)
        exec(compile(text, str(path), "exec"), vars(module))
        return module

    return program
