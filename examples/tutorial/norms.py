"""Kernels for model.py's RMSNorm. A method's replacement takes `self` first."""

import torch.nn.functional as F


def fused(x, weight, eps):
    return F.rms_norm(x, weight.shape, weight, eps)


def forward(self, x):
    return fused(x, self.weight, self.eps)


def forward_with_another_epsilon(self, x):
    return fused(x, self.weight, 1e-6)
