// Decoding on a paged cache. Memory bounds it, so every warp reads as many bytes, without a pause.
//
// - The sequences are laid end to end, in steps of 16 tokens, and cut into equal shares. Each warp
//   finds its share from the lengths, so ragged ones cost nothing and the host never reads them.
// - A team of neighbouring warps takes one share, each warp for one KV head. So together they read
//   whole pages. The query heads of a KV head are the rows of the warp's products.
// - A warp has a ring of stages of its own, which it fills with cp.async, also across the end of a
//   sequence. Warps never wait for one another.
// - Only a sequence that is cut needs `merge`, which weighs its parts against one another.

#include "../ampere.cuh"
#include "../attention/rows.cuh"
#include "../pdl.cuh"

constexpr int STEP = 16, ROWS = 16;

__device__ int steps_of(int length) { return max((length + STEP - 1) / STEP, 1); }

// A step among those of all sequences.
struct Cursor {
  int sequence, token, length;

  __device__ bool is_last() const { return token + STEP >= length; }
  __device__ void advance(const int* lens, int b) {
    if (is_last()) token = 0, length = lens[min(++sequence, b - 1)];
    else token += STEP;
  }
};

// The warp adds up 32 sequences at a time, until it passes `step`.
__device__ Cursor find(int step, const int* lens, int b) {
  for (int sequence = threadIdx.x % 32;; sequence += 32) {
    const int length = lens[min(sequence, b - 1)];
    int end = steps_of(length);
    for (int away = 1; away < 32; away *= 2) {
      const int earlier = __shfl_up_sync(~0u, end, away);
      if (threadIdx.x % 32 >= away) end += earlier;
    }
    if (const int lane = __popc(__ballot_sync(~0u, end <= step)); lane < 32)
      return {__shfl_sync(~0u, sequence, lane),
              __shfl_sync(~0u, step - end + steps_of(length), lane) * STEP,
              __shfl_sync(~0u, length, lane)};
    step -= __shfl_sync(~0u, end, 31);
  }
}

// The cache is read only once, so it should be the first to leave L2. What is not inside is zero.
__device__ void copy_chunk(void* to, const void* from, bool is_inside) {
  asm volatile("{ .reg .b64 once; createpolicy.fractional.L2::evict_first.b64 once;"
               "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, once; }"
               ::"r"(shared_address(to)), "l"(from), "r"(is_inside ? 16 : 0) : "memory");
}

// D is 64 or 128, and d at most that. k and v have the same strides.
//
// A team's part of a sequence that is cut has the number team + sequence. For each head it has d
// `totals`, and in `scales` what was subtracted from its scores and the sum of its weights. `spans`
// gets each sequence's first team and its last.
template <class T, int D, int WARPS, int STAGES>
__global__ void __launch_bounds__(32 * WARPS, 1)
    attend(const T* q, const T* k, const T* v, const int* table, const int* lens, T* out,
           float* totals, float2* scales, int2* spans, int b, int h, int hk, int d, unsigned s,
           int m, long long page_stride, long long token_stride, long long head_stride, int teams,
           float scale) {
  constexpr int CHUNKS = D / CHUNK, TILE = STEP * D;
  extern __shared__ __align__(128) char shared[];
  T* const ring = (T*)shared + threadIdx.x / 32 * STAGES * 2 * TILE;
  const int lane = threadIdx.x % 32, warp = blockIdx.x * WARPS + threadIdx.x / 32;
  // A KV head with more query heads than a product has rows gets several warps.
  const int group = h / hk, per_head = (group + ROWS - 1) / ROWS, team = warp / (hk * per_head);
  const int kv_head = warp / per_head % hk, first_head = kv_head * group + warp % per_head * ROWS;
  const int heads = min(group - warp % per_head * ROWS, ROWS);

  let_next_kernel_start();
  if (32 * lane < b) asm volatile("prefetch.global.L2 [%0];" ::"l"(lens + 32 * lane));
  wait_for_last_kernel();
  int all = 0;
#pragma unroll 8
  for (int i = lane; i < b; i += 32) all += steps_of(lens[i]);
  all = __reduce_add_sync(~0u, all);
  const int share = (all + teams - 1) / teams, steps = min(share, all - team * share);
  if (steps <= 0) return;
  Cursor at = find(team * share, lens, b), ahead = at;

  // Each of 16 lanes looks up one token's page, a step before it is needed.
  auto look_up = [&] {
    const unsigned token = min(ahead.token + lane % STEP, max(ahead.length - 1, 0));
    return table[(size_t)ahead.sequence * m + token / s];
  };
  int page = look_up();
  auto fetch_step = [&](int step) {
    if (step < steps) {
      T* to = ring + step % STAGES * 2 * TILE;
      const long long own = page * page_stride + (ahead.token + lane % STEP) % s * token_stride +
                            kv_head * head_stride;
#pragma unroll
      for (int first = 0; first < STEP; first += 32 / CHUNKS) {
        const int row = first + lane / CHUNKS, chunk = lane % CHUNKS;
        const long long from = __shfl_sync(~0u, own, row) + min(chunk * CHUNK, d - CHUNK);
        const bool is_inside = ahead.token + row < ahead.length && chunk * CHUNK < d;
        copy_chunk(to + place<STEP>(row, chunk), k + from, is_inside);
        copy_chunk(to + TILE + place<STEP>(row, chunk), v + from, is_inside);
      }
      if (step + 1 < steps) ahead.advance(lens, b), page = look_up();
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
#pragma unroll 1
  for (int step = 0; step < STAGES - 1; ++step) fetch_step(step);

  for (int step = 0; step < steps; at.advance(lens, b)) {
    // Of every eight columns, a thread holds two neighbours in each of two rows that lie 8 apart.
    const size_t head = (size_t)at.sequence * h + first_head + lane / 4;
    auto exists = [&](int i) { return lane / 4 + i % 2 * 8 < heads && i / 2 * 8 < d; };
    auto offset = [&](size_t row, int i) {
      return (row + i % 2 * 8) * d + i / 2 * 8 + lane % 4 * 2;
    };
    unsigned queries[D / 4];
#pragma unroll
    for (int i = 0; i < D / 4; ++i)
      queries[i] = exists(i) ? *(const unsigned*)(q + offset(head, i)) : 0;
    float sums[D / 2] = {};
    Rows rows;
    const bool begins = at.token == 0;

    while (true) {
      __syncwarp();  // Every lane has left the stage that is filled next.
      fetch_step(step + STAGES - 1);
      asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 1) : "memory");
      __syncwarp();
      const T *keys = ring + step % STAGES * 2 * TILE, *values = keys + TILE;
      float scores[STEP / 2] = {};
      unsigned four[4], weights[4];
#pragma unroll
      for (int i = 0; i < D / 16; ++i) {
        LDMATRIX("", four, keys + place<STEP>(lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2));
        mma(T(), scores, queries + 4 * i, four);
        mma(T(), scores + 4, queries + 4 * i, four + 2);
      }
#pragma unroll
      for (float& score : scores) score *= scale;
      mask<false>(scores, 0, at.token, at.length);
      rows.weigh(scores, 1);
      rows.rescale(sums);
#pragma unroll
      for (int i = 0; i < 4; ++i) weights[i] = pack(T(), scores + 2 * i);
#pragma unroll
      for (int i = 0; i < D / 16; ++i) {
        LDMATRIX(".trans", four, values + place<STEP>(lane % 16, 2 * i + lane / 16));
        mma(T(), sums + 8 * i, weights, four);
        mma(T(), sums + 8 * i + 4, weights, four + 2);
      }
      if (++step == steps || at.is_last()) break;
      at.token += STEP;
    }

    if (first_head + lane == 0 && begins) spans[at.sequence].x = team;
    if (first_head + lane == 0 && at.is_last()) spans[at.sequence].y = team;
    if (begins && at.is_last()) {
      unsigned pairs[D / 4];
      rows.finish<T>(sums, pairs);
#pragma unroll
      for (int i = 0; i < D / 4; ++i)
        if (exists(i)) *(unsigned*)(out + offset(head, i)) = at.length ? pairs[i] : 0;
    } else {
      const size_t part = head + (size_t)team * h;
      rows.gather_weights();
#pragma unroll
      for (int i = 0; i < D / 4; ++i)
        if (exists(i)) *(float2*)(totals + offset(part, i)) = {sums[2 * i], sums[2 * i + 1]};
#pragma unroll
      for (int i = 0; i < 2; ++i)
        if (exists(i) && lane % 4 == 0) scales[part + 8 * i] = {rows.top[i], rows.weight[i]};
    }
  }
}

// Four columns of one head, over some of the keys.
struct Part {
  float top = LOWEST, weight = 0, total[4] = {};

  __device__ void add(const Part& other) {
    const float higher = fmaxf(top, other.top);
    const float own = power_of_2(top - higher), theirs = power_of_2(other.top - higher);
    top = higher, weight = weight * own + other.weight * theirs;
#pragma unroll
    for (int i = 0; i < 4; ++i) total[i] = total[i] * own + other.total[i] * theirs;
  }
};

// `ways` neighbouring lanes share four columns' parts. It is a power of 2.
template <class T>
__global__ void merge(const float4* totals, const float2* scales, const int2* spans, T* out, int b,
                      int h, int d, int ways) {
  const size_t index = (blockIdx.x * (size_t)blockDim.x + threadIdx.x) / ways;
  const size_t head = index / (d / 4), sequence = head / h;
  let_next_kernel_start();
  wait_for_last_kernel();
  const int2 span = sequence < b ? spans[sequence] : int2{};
  const bool is_cut = span.x < span.y;
  Part all;
#pragma unroll 4
  for (int team = span.x + threadIdx.x % ways; is_cut && team <= span.y; team += ways) {
    const float2 scale = scales[head + (size_t)team * h];
    const float4 total = totals[index + (size_t)team * h * (d / 4)];
    all.add({scale.x, scale.y, {total.x, total.y, total.z, total.w}});
  }
  for (int away = 1; away < ways; away *= 2) {
    auto theirs = [&](float value) { return __shfl_xor_sync(~0u, value, away); };
    const float* own = all.total;
    all.add({theirs(all.top), theirs(all.weight),
             {theirs(own[0]), theirs(own[1]), theirs(own[2]), theirs(own[3])}});
  }
#pragma unroll
  for (float& total : all.total) total /= all.weight;
  if (is_cut && threadIdx.x % ways == 0)
    ((uint2*)out)[index] = {pack(T(), all.total), pack(T(), all.total + 2)};
}
