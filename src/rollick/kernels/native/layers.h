// The element-wise layers of the Llama family, each in one pass over memory.
#pragma once

#include "vectors.h"

template <class T>
INLINE float inverse_rms(const T* x, i64 size, float epsilon) {
  Floats squares = {};
  for (i64 at = 0; at < size; at += LANES) squares += load(x + at, size - at) * load(x + at, size - at);
  return 1 / std::sqrt(sum(squares) / size + epsilon);
}

template <class T>
void rms_norm(i64 threads, i64 rows, i64 size, float epsilon, const T* x, const T* weight, T* out) {
  in_ranges(threads, rows, rows * size, [&](i64 first, i64 last) {
    for (i64 start = first * size; start < last * size; start += size) {
      float scale = inverse_rms(x + start, size, epsilon);
      for (i64 at = 0, left = size; left > 0; at += LANES, left -= LANES)
        store(out + start + at, load(x + start + at, left) * scale * load(weight + at, left), left);
    }
  });
}

// `to_weight` is zeroed [threads, size], and its rows add up to the gradient.
template <class T>
void rms_norm_backward(
    i64 threads, i64 rows, i64 size, float epsilon, const T* x, const T* weight, const T* by_out, T* to_x,
    float* to_weight) {
  in_ranges(threads, rows, rows * size, [&](i64 first, i64 last) {
    float* own = to_weight + omp_get_thread_num() * size;
    for (i64 start = first * size; start < last * size; start += size) {
      float scale = inverse_rms(x + start, size, epsilon);
      Floats total = {};
      for (i64 at = 0, left = size; left > 0; at += LANES, left -= LANES) {
        Floats product = load(by_out + start + at, left) * load(x + start + at, left) * scale;
        store(own + at, load(own + at, left) + product, left);
        total += product * load(weight + at, left);
      }
      float along = sum(total) / size * scale;
      for (i64 at = 0, left = size; left > 0; at += LANES, left -= LANES) {
        Floats weighted = load(by_out + start + at, left) * load(weight + at, left);
        store(to_x + start + at, (weighted - load(x + start + at, left) * along) * scale, left);
      }
    }
  });
}

INLINE Floats sigmoid(Floats x) { return 1.f / (1.f + exponential(-x)); }

template <class T>
void swiglu(i64 threads, i64 count, const T* gate, const T* up, T* out) {
  in_ranges(threads, pieces(count, LANES), count, [&](i64 first, i64 last) {
    for (i64 at = first * LANES; at < last * LANES; at += LANES) {
      Floats x = load(gate + at, count - at);
      store(out + at, x * sigmoid(x) * load(up + at, count - at), count - at);
    }
  });
}

template <class T>
void swiglu_backward(i64 threads, i64 count, const T* gate, const T* up, const T* by_out, T* to_gate, T* to_up) {
  in_ranges(threads, pieces(count, LANES), count, [&](i64 first, i64 last) {
    for (i64 at = first * LANES; at < last * LANES; at += LANES) {
      i64 left = count - at;
      Floats x = load(gate + at, left), open = sigmoid(x), passed = load(by_out + at, left) * open;
      store(to_up + at, passed * x, left);
      store(to_gate + at, passed * load(up + at, left) * (1.f + x * (1.f - open)), left);
    }
  });
}

// Rotary positions on [tokens, heads, size], with `cos` and `sin` as [tokens, size]. `back` is its transpose.
template <class T>
void rotate(i64 threads, i64 tokens, i64 heads, i64 size, bool back, const T* x, const T* cos, const T* sin, T* out) {
  in_ranges(threads, tokens, tokens * heads * size, [&](i64 first, i64 last) {
    i64 half = size / 2;
    for (i64 token = first; token < last; token++)
      for (i64 at = 0, left = half; left > 0; at += LANES, left -= LANES) {
        const T *c = cos + token * size + at, *s = sin + token * size + at;
        Floats keep_low = load(c, left), keep_high = load(c + half, left);
        Floats from_high = back ? load(s + half, left) : -load(s, left);
        Floats from_low = back ? -load(s, left) : load(s + half, left);
        for (i64 head = 0, start = token * heads * size + at; head < heads; head++, start += size) {
          Floats low = load(x + start, left), high = load(x + start + half, left);
          store(out + start, low * keep_low + high * from_high, left);
          store(out + start + half, high * keep_high + low * from_low, left);
        }
      }
  });
}
