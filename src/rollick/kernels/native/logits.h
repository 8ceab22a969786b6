// Rows of logits: their statistics, their gradient, and a draw from them.
#pragma once

#include "vectors.h"

constexpr i64 BLOCK = 128;  // Sums go by blocks of ids, as in the sampler that runs on any device.

template <class T>
INLINE Floats load_logits(const T* from, i64 left) {
  if (left >= LANES) return load(from);
  return LANE < int32_t(left) ? load(from, left) : all(-INFINITY);
}

template <class T>
float top_of(const T* logits, i64 size) {
  Floats most = all(-INFINITY);
  for (i64 at = 0; at < size; at += LANES) most = larger(most, load_logits(logits + at, size - at));
  return largest(most);
}

template <class T>
i64 first_of(const T* logits, i64 size, float top) {
  for (i64 at = 0; at < size; at += LANES) {
    Floats some = load_logits(logits + at, size - at);
    if (largest(some) != top) continue;
    for (i64 lane = 0; lane < LANES; lane++)
      if (some[lane] == top) return at + lane;
  }
  return 0;
}

// A log-prob is (logit - top) * scale - log_sum, which keeps the digits of those near 0.
struct Summary {
  float top, log_sum, entropy;
};

template <class T>
void summarize(i64 threads, i64 rows, i64 size, float scale, const T* logits, Summary* summaries) {
  in_ranges(threads, rows, rows * size, [&](i64 first, i64 last) {
    for (i64 row = first; row < last; row++) {
      const T* own = logits + row * size;
      float top = top_of(own, size);
      double total = 0, moment = 0;
      for (i64 start = 0; start < size; start += 8 * BLOCK) {
        Floats weights = {}, moments = {};
        for (i64 at = start; at < std::min(start + 8 * BLOCK, size); at += LANES) {
          Floats x = larger(all(-100.f), (load_logits(own + at, size - at) - top) * scale), weight = exponential(x);
          weights += weight, moments += weight * x;
        }
        total += sum(weights), moment += sum(moments);
      }
      summaries[row] = {top, float(std::log(total)), float(std::log(total) - moment / total)};
    }
  });
}

// The targets of row r are those from bounds[r] up to bounds[r + 1].
struct Targets {
  const i64 *bounds, *ids;
  const float* by_logprob;
};

// Overwrites logits with their gradient, from those of the targets' log-probs and of the rows' entropies.
template <class T>
void differentiate(
    i64 threads, i64 rows, i64 size, float scale, T* logits, const Summary* summaries, const float* by_entropy,
    Targets targets) {
  in_ranges(threads, rows, rows * size, [&](i64 first, i64 last) {
    thread_local Scratch scratch;
    float* gradient = scratch.of<float>(padded(size));
    for (i64 row = first; row < last; row++) {
      T* own = logits + row * size;
      auto [top, log_sum, entropy] = summaries[row];
      float slope = by_entropy[row] * scale, level = slope * entropy;
      for (i64 at = targets.bounds[row]; at < targets.bounds[row + 1]; at++) level += targets.by_logprob[at] * scale;
      for (i64 at = 0; at < size; at += LANES) {
        Floats logprob = larger(all(-100.f), (load_logits(own + at, size - at) - top) * scale - log_sum);
        store(gradient + at, -exponential(logprob) * (level + slope * logprob));
      }
      for (i64 at = targets.bounds[row]; at < targets.bounds[row + 1]; at++)
        gradient[targets.ids[at]] += targets.by_logprob[at] * scale;
      for (i64 at = 0; at < size; at += LANES) store(own + at, load(gradient + at), size - at);
    }
  });
}

// The index at which the running sum of the weights passes this share of their total.
inline i64 invert(const float* weights, i64 count, float uniform, double* total) {
  double running = *total = 0;
  for (i64 at = 0; at < count; at++) *total += weights[at];
  for (i64 at = 0; at < count - 1; at++)
    if ((running += weights[at]) > uniform * *total) return at;
  return count - 1;
}

// Draws a block by a row's first random number, and an id within it by the second. At temperature 0, it
// takes the first of the likeliest ids, and its log-prob at temperature 1.
template <class T>
void draw(
    i64 threads, i64 rows, i64 size, const T* logits, const float* temperatures, const float* randoms, i64* ids,
    float* logprobs) {
  in_ranges(threads, rows, rows * size, [&](i64 first, i64 last) {
    thread_local Scratch scratch;
    i64 blocks = pieces(size, BLOCK);
    float *sums = scratch.of<float>(blocks), weights[BLOCK];
    for (i64 row = first; row < last; row++) {
      const T* own = logits + row * size;
      bool greedy = temperatures[row] == 0;
      float top = top_of(own, size), scale = greedy ? 1 : 1 / temperatures[row];
      auto weigh = [&](i64 block) {
        Floats total = {};
        for (i64 at = 0, id = block * BLOCK; at < BLOCK; at += LANES, id += LANES) {
          Floats weight = exponential((load_logits(own + id, size - id) - top) * scale);
          store(weights + at, weight);
          total += weight;
        }
        return sum(total);
      };
      for (i64 block = 0; block < blocks; block++) sums[block] = weigh(block);
      double total, within;
      i64 block = invert(sums, blocks, randoms[2 * row], &total);
      weigh(block);
      i64 at = invert(weights, std::min(BLOCK, size - block * BLOCK), randoms[2 * row + 1], &within);
      ids[row] = block * BLOCK + at, logprobs[row] = std::log(weights[at] / total);
      if (greedy) ids[row] = first_of(own, size, top), logprobs[row] = -std::log(total);
    }
  });
}
