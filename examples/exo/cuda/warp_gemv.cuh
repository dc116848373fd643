// One warp sums one row. Each lane loads 16 bytes at a time, so a warp reads 512 in a run.
__global__ void warp_gemv(long m, long k, const float* a, const float* x, float* y) {
  long row = blockIdx.x * (long)blockDim.y + threadIdx.y;
  if (row >= m) return;
  const float4* a4 = reinterpret_cast<const float4*>(a + row * k);
  const float4* x4 = reinterpret_cast<const float4*>(x);
  float sum = 0;
#pragma unroll 4
  for (long i = threadIdx.x; i < k / 4; i += 32) {
    float4 left = a4[i], right = x4[i];
    sum += left.x * right.x + left.y * right.y + left.z * right.z + left.w * right.w;
  }
  for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_down_sync(~0u, sum, lanes);
  if (threadIdx.x == 0) y[row] = sum;
}
