"""A stack of Llama's MLP blocks with random weights, and one step of it."""

import torch
import torch.nn.functional as F

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOKENS, WIDTH, HIDDEN = (2048, 4096, 14336) if DEVICE == "cuda" else (256, 128, 64)
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float32


class RMSNorm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.eps = torch.nn.Parameter(torch.ones(WIDTH)), 1e-5

    def forward(self, x):
        wide = x.float()
        wide = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.eps)
        return wide.to(x.dtype) * self.weight


def swiglu(gate, up):
    return F.silu(gate) * up


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = RMSNorm()
        self.gate = torch.nn.Linear(WIDTH, HIDDEN, bias=False)
        self.up = torch.nn.Linear(WIDTH, HIDDEN, bias=False)
        self.down = torch.nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x):
        normed = self.norm(x)
        return x + self.down(swiglu(self.gate(normed), self.up(normed)))


model = torch.nn.Sequential(*(Block() for _ in range(4))).to(DEVICE, DTYPE)
tokens = torch.randn(TOKENS, WIDTH, device=DEVICE, dtype=DTYPE)


@torch.no_grad()
def step():
    return model(tokens)
