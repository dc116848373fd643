// The tensor cores take f16 and bf16 two to a register, in a pattern that ldmatrix deals out.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

__device__ unsigned shared_address(const void* at) { return __cvta_generic_to_shared(at); }

#define LDMATRIX(MODIFIER, r, pointer)                                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" MODIFIER ".shared.b16 {%0,%1,%2,%3}, [%4];"         \
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(shared_address(pointer)))

__device__ unsigned pack(__half, const float* two) {
  const __half2 pair = __floats2half2_rn(two[0], two[1]);
  return reinterpret_cast<const unsigned&>(pair);
}

__device__ unsigned pack(__nv_bfloat16, const float* two) {
  const __nv_bfloat162 pair = __floats2bfloat162_rn(two[0], two[1]);
  return reinterpret_cast<const unsigned&>(pair);
}
