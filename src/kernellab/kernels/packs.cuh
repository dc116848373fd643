// Elements that one instruction loads or stores. The most it can move is 16 bytes.
#pragma once

template <class T, int SIZE>
struct alignas(SIZE * sizeof(T)) Pack {
  T at[SIZE];
};
