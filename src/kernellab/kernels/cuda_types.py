"""What CUDA C++ calls the types of torch."""

import torch

CUDA_TYPES = {
    torch.float64: "double",
    torch.float32: "float",
    torch.float16: "__half",
    torch.bfloat16: "__nv_bfloat16",
}
