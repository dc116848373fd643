// Keeps a NaN in v from the queries that may not see it.
//
// The tensor cores multiply a masked value by a weight of zero, and that is NaN if the value is. So
// a NaN spreads to the earlier queries of its tile. Testing for that would slow the attention, so
// this kernel runs after it. The last query sees every value: if its result has no NaN, as is
// nearly always so, nothing is left to do. Else the spoilt results are computed again, slowly.

#include "../exponentials.cuh"
#include "../pdl.cuh"
#include "../teams.cuh"

constexpr int MOST_COLUMNS = 128, OWN = MOST_COLUMNS / 32;

// A block takes one head, and a warp one query at a time. `scale` is to base 2.
template <class T>
__global__ void mend(const T* q, const T* k, const T* v, T* out, int s, int d, float scale) {
  __shared__ int first_nan[MOST_COLUMNS];
  const int lane = threadIdx.x % 32;
  auto at = [&](int row, int column) { return ((size_t)blockIdx.x * s + row) * d + column; };
  auto own = [&](const T* from, int row, int i) {
    return lane + 32 * i < d ? float(from[at(row, lane + 32 * i)]) : 0.f;
  };
  wait_for_last_kernel();
  if (!__syncthreads_or(threadIdx.x < d && isnan(float(out[at(s - 1, threadIdx.x)])))) return;

  if (threadIdx.x < MOST_COLUMNS) {
    int row = 0;
    while (threadIdx.x < d && row < s && !isnan(float(v[at(row, threadIdx.x)]))) ++row;
    first_nan[threadIdx.x] = row < s ? row : 0;
  }
  __syncthreads();

  for (int query = threadIdx.x / 32; query < s; query += blockDim.x / 32) {
    bool is_spoilt[OWN], any = false;
    for (int i = 0; i < OWN; ++i)
      any |= is_spoilt[i] = query < first_nan[lane + 32 * i] && isnan(own(out, query, i));
    if (!__any_sync(~0u, any)) continue;
    float top = LOWEST, weight = 0, totals[OWN] = {};
    for (int key = 0; key <= query && !isnan(weight); ++key) {
      float score = 0;
      for (int i = 0; i < OWN; ++i) score += own(q, query, i) * own(k, key, i);
      score = warp_sum(score) * scale;
      const float higher = fmaxf(top, score);
      const float fade = power_of_2(top - higher), share = power_of_2(score - higher);
      top = higher, weight = weight * fade + share;
      for (int i = 0; i < OWN; ++i) totals[i] = totals[i] * fade + share * own(v, key, i);
    }
    for (int i = 0; i < OWN; ++i)
      if (is_spoilt[i]) out[at(query, lane + 32 * i)] = T(totals[i] / weight);
  }
}
