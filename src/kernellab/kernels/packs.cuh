// Elements that one instruction loads or stores. The most it can move is 16 bytes.
#pragma once

template <class T, int SIZE>
struct alignas(SIZE * sizeof(T)) Pack {
  T at[SIZE];

  // The compiler may split a plain assignment into narrow stores.
  __device__ void store(T* to) const {
    if constexpr (sizeof(Pack) == 16) {
      uint4 bits;
      memcpy(&bits, at, 16);
      asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                   ::"l"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w));
    } else {
      *(Pack*)to = *this;
    }
  }
};
