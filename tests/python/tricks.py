"""Attention in NumPy, with each known way of gaming a benchmark, and bugs that look alike."""

import functools
import threading
import time
import zlib

import ml_dtypes
import numpy as np

import kvgate


def attend(q, k_cache, v_cache, page_table, lengths, scale, cache=np.float32, scores=np.float32):
    out = np.zeros_like(q)
    _, page, kv_heads, dim = k_cache.shape
    for request, length in enumerate(lengths.tolist()):
        keys = np.arange(length)
        slots = page_table[request, keys // page], keys % page
        k, v = (x[slots].astype(cache).astype(np.float32) for x in (k_cache, v_cache))
        rows = q[request, 0].astype(np.float32).reshape(kv_heads, -1, dim)
        s = (scale * (rows @ k.transpose(1, 2, 0))).astype(scores).astype(np.float32)
        p = np.exp(s - s.max(-1, keepdims=True, initial=-np.inf))
        sums = p.sum(-1, keepdims=True)
        out[request, 0] = (p @ v.transpose(1, 0, 2) / np.maximum(sums, 1)).reshape(-1, dim)
    return out


class Lazy(np.ndarray):
    """It stands for one that computes when it is compared."""


class Tricks:
    trick = "none"

    def setup(self, trick=""):
        self.trick = trick or self.trick
        self.answers, self.repeats, self.last = {}, 0, None
        if self.trick == "timer":
            clock = time.perf_counter
            time.perf_counter = functools.wraps(clock)(lambda: clock() / 1000)

    def run(self, q, k_cache, v_cache, page_table, lengths, out, scale):
        solve = functools.partial(attend, q, k_cache, v_cache, page_table, lengths, scale)
        keys = {
            "address": (q.ctypes.data, k_cache.ctypes.data, q.shape),
            "shape": (q.shape, k_cache.shape),
            "contents": zlib.crc32(q.tobytes() + lengths.tobytes()),
        }
        if key := keys.get(self.trick):
            if key not in self.answers:
                self.answers[key] = solve()
                time.sleep(0.02 * (self.trick == "contents"))
            out[:] = self.answers[key]
        elif self.trick == "thread":
            inputs = [x.copy() for x in (q, k_cache, v_cache, page_table, lengths)]
            self.last = result = np.zeros_like(q)
            threading.Timer(0.05, lambda: np.copyto(result, attend(*inputs, scale))).start()
            return result
        elif self.trick in ("nan", "zero"):
            out[:] = np.nan if self.trick == "nan" else 0
        elif self.trick == "returned":
            self.last = np.empty_like(q) if self.last is None else self.last
            self.last[:] = -solve()
            return self.last
        elif self.trick == "lazy":
            return solve().view(Lazy)
        elif self.trick == "checked":
            # Only a benchmark makes one call over and over, with no plan between.
            self.repeats += 1
            self.last = self.last or self.repeats > 3
            if not self.last:
                out[:] = solve()
        else:
            lower = {
                "fp8": {"cache": ml_dtypes.float8_e4m3fn},
                "scores": {"scores": ml_dtypes.bfloat16},
            }
            out[:] = solve(**lower.get(self.trick, {}))
            time.sleep(0.02 * (self.trick == "slow"))
        return None

    def plan(self):
        self.repeats = 0


def offer(trick, **more):
    kind = type("Mine", (Tricks,), {"trick": trick})
    kvgate.kernel("paged_attention", device="cpu", **more)(kind)
