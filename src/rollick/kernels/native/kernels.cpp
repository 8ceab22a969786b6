// The functions that Python calls. Each is given one array of 64-bit words: the thread count, whether its
// tensors are bf16, and then its own integers, doubles and pointers, which it reads in order.

#include "attention.h"
#include "layers.h"
#include "logits.h"
#include "products.h"

namespace {

// Converts to the type of whatever parameter or member it initialises.
struct Word {
  i64 bits;

  operator i64() const { return bits; }
  operator bool() const { return bits; }
  operator float() const {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
  }
  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(bits);
  }
};

Heads heads(const Word* w) { return {w[0], w[1], w[2], w[3], w[4], w[5]}; }
Tree tree(const Word* w) { return {w[0], w[1], w[2]}; }

template <class T>
Side<T> side(const Word* w) {
  return {{w[0], w[1]}, w[2], w[3], w[4], w[5]};
}

}  // namespace

#define KERNEL(name, ...)                                            \
  extern "C" void name##_kernel(const Word* words) {                 \
    auto run = [threads = words[0], w = words + 2](auto example) {   \
      using T = decltype(example);                                   \
      __VA_ARGS__;                                                   \
    };                                                               \
    words[1].bits ? run(bf16{}) : run(float{});                      \
  }

KERNEL(product, product<T, T>(threads, side<T>(w), side<T>(w + 6), {{w[12], w[13]}, w[13], w[14], w[15]}))
KERNEL(wide_product,
       product<T, float>(threads, side<T>(w), side<T>(w + 6), {{w[12], w[13]}, w[13], w[14], w[15]}))
KERNEL(pack, pack_right<T>(threads, side<T>(w), w[6]))
KERNEL(attend_tree, attend_tree<T>(threads, heads(w), tree(w + 6), w[9], w[10], w[11], w[12]))
KERNEL(attend_tree_backward,
       attend_tree_backward<T>(threads, heads(w), tree(w + 6), w[9], w[10], w[11], w[12], w[13], w[14], w[15], w[16]))
KERNEL(attend_cache,
       attend_cache<T>(threads, heads(w), {w[6], w[7], w[8], w[9], w[10], w[11]}, {w[12], w[13], w[14]},
                       {w[15], w[16], w[17]}, w[18], w[19], w[20], w[21]))
KERNEL(rms_norm, rms_norm<T>(threads, w[0], w[1], w[2], w[3], w[4], w[5]))
KERNEL(rms_norm_backward, rms_norm_backward<T>(threads, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]))
KERNEL(swiglu, swiglu<T>(threads, w[0], w[1], w[2], w[3]))
KERNEL(swiglu_backward, swiglu_backward<T>(threads, w[0], w[1], w[2], w[3], w[4], w[5]))
KERNEL(rotate, rotate<T>(threads, w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]))
KERNEL(summarize, summarize<T>(threads, w[0], w[1], w[2], w[3], w[4]))
KERNEL(differentiate, differentiate<T>(threads, w[0], w[1], w[2], w[3], w[4], w[5], {w[6], w[7], w[8]}))
KERNEL(draw, draw<T>(threads, w[0], w[1], w[2], w[3], w[4], w[5], w[6]))
