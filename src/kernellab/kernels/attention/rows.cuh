// The softmax of attention, a block of keys at a time, on sums as the tensor cores leave them.
//
// Of every eight columns, a thread holds two neighbours in each of two rows that lie 8 apart. Four
// lanes share those rows. Scores are scaled to base 2 within the subtraction, so that a weight
// costs one multiply-add and one exp2.
//
// What is subtracted need only keep the weights in range. So it follows a row's highest score
// only once that has passed it by SLACK, and most steps leave the sums so far as they are.
#pragma once

#include "../exponentials.cuh"
#include "../fragments.cuh"

constexpr float SLACK = 8;

// The scores are those of a warp's 16 queries from `query` on, for the keys from `first` on.
template <bool CAUSAL, int COUNT>
__device__ void mask(float (&scores)[COUNT], int query, int first, int s) {
  const int lane = threadIdx.x % 32;
  const int last = (CAUSAL ? query + lane / 4 : s - 1) - first - lane % 4 * 2;
  if (!CAUSAL && first + 2 * COUNT <= s) return;
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    if (i / 4 * 8 + i % 2 - (CAUSAL ? i / 2 % 2 * 8 : 0) > last)
      scores[i] = __uint_as_float(0xff800000);  // -inf
}

struct Rows {
  float top[2] = {LOWEST, LOWEST}, weight[2] = {}, fade[2];

  // Turns scores into weights. `rescale` must follow, before they are multiplied.
  template <int COUNT>
  __device__ void weigh(float (&scores)[COUNT], float scale) {
    float most[2][2];
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      most[i / 2 % 2][i % 2] = i < 4 ? scores[i] : fmaxf(most[i / 2 % 2][i % 2], scores[i]);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float highest = fmaxf(most[row][0], most[row][1]) * scale;
      for (int away = 1; away < 4; away *= 2)
        highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, away));
      const float higher = highest > top[row] + SLACK ? highest : top[row];
      fade[row] = power_of_2(top[row] - higher);
      top[row] = higher, weight[row] *= fade[row];
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      scores[i] = power_of_2(fmaf(scores[i], scale, -top[i / 2 % 2]));
      weight[i / 2 % 2] += scores[i];
    }
  }

  template <int COUNT>
  __device__ void rescale(float (&sums)[COUNT]) const {
    if (__all_sync(~0u, fade[0] == 1 && fade[1] == 1)) return;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) sums[i] *= fade[i / 2 % 2];
  }

  // Until now, each lane has had only its own columns' share of a row's weight.
  __device__ void gather_weights() {
#pragma unroll
    for (float& own : weight)
      for (int away = 1; away < 4; away *= 2) own += __shfl_xor_sync(~0u, own, away);
  }

  // The results, rounded, in pairs.
  template <class T, int COUNT>
  __device__ void finish(const float (&sums)[COUNT], unsigned (&pairs)[COUNT / 2]) {
    gather_weights();
#pragma unroll
    for (float& own : weight) own = __fdividef(1, own);
#pragma unroll
    for (int i = 0; i < COUNT / 2; ++i) {
      const float two[] = {sums[2 * i] * weight[i % 2], sums[2 * i + 1] * weight[i % 2]};
      pairs[i] = pack(T(), two);
    }
  }
};
