// What the kernels that compute a softmax share.
#pragma once

// The least maximum, since a part of a row that is all -inf would make NaN of -inf.
constexpr float LOWEST = -3.4028234e38f;

// One instruction. exp2f takes three more, for results too small to matter in a sum.
__device__ float power_of_2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
