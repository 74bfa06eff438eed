// The four attention operators in FP32, with no tensor cores. A block takes one task, and reads
// each of its keys once for all its heads; a second kernel merges the splits.
#include "common/check_tables.hpp"
#include "common/read_attention.hpp"
#include "common/split.hpp"
#include "cuda/dots.cuh"

namespace kvgate::kernels::cuda {
namespace {

constexpr int tile_keys = 64;
constexpr int few_heads = 4;
constexpr int many_heads = 16;  // Their q just fits the 48 KB of shared memory that any GPU gives.
constexpr int largest_latent_row = 640;

template <int tile_heads>
struct Shared {
  Key keys[tile_keys];
  float weights[tile_heads][tile_keys];  // Dot products, then exp(score - max).
  Mass masses[tile_heads];
  float keep[tile_heads];  // What the newest tile leaves of the earlier sums.
  float4 exchange[block_threads];
};

// The running softmax of one task. In P.V a thread owns four columns, and when the head dim leaves
// threads over, several crews of them take the keys in turn.
template <int tile_heads>
struct Attender {
  const AttentionArgs& args;
  const Task task;
  const Query query;
  Shared<tile_heads>& shared;
  float* q;
  const int crew_threads = args.v_dim / quad;
  const int crews = block_threads / crew_threads;
  const int crew = threadIdx.x / crew_threads;
  const int column = threadIdx.x % crew_threads * quad;
  float4 sums[tile_heads] = {};

  __device__ void start() {
    load_queries<tile_heads>(q, task.heads, args.qk_dim, [&](int h, int d) {
      return query_run(args, query, task.first_head + h, d);
    });
    if (threadIdx.x < tile_heads) shared.masses[threadIdx.x] = Mass::none();
  }

  __device__ void find_keys(int first, int count) {
    const int i = threadIdx.x;
    if (i < tile_keys) shared.keys[i] = i < count ? find_key(args, query, first + i) : Key{};
  }

  __device__ void multiply_keys(int count) {
    for (int first = 0; first < count; first += keys_per_pass) {
      const int i = first + threadIdx.x / key_lanes;
      const Key key = shared.keys[i];
      const Cache& cache = k_cache_of(args, key);
      const auto run_at = [&](int d) { return cache_run(cache, key.k, task.kv_head, d); };
      float dots[tile_heads];
      dot_key(q, args.qk_dim, key.visible, run_at, dots);
      if (threadIdx.x % key_lanes != 0) continue;
#pragma unroll
      for (int h = 0; h < tile_heads; ++h) shared.weights[h][i] = dots[h];
    }
  }

  // One warp turns one head's dot products into weights.
  __device__ void weigh_head(int h, int first_key) {
    const int lane = threadIdx.x % warp_lanes;
    const int head = task.first_head + smaller(h, task.heads - 1);  // Padding repeats the last.
    const float scale = score_scale(args, task.kv_head);
    const Mass before = shared.masses[h];
    float* weights = shared.weights[h];
    float max = before.max;
    for (int i = lane; i < tile_keys; i += warp_lanes) {
      if (!shared.keys[i].visible) continue;
      const int distance = query.position - (first_key + i);
      weights[i] = cap_and_bias(args, weights[i] * scale, head, distance);
      max = fmaxf(max, weights[i]);
    }
    max = max_lanes(max);
    float sum = 0.0f;
    for (int i = lane; i < tile_keys; i += warp_lanes) {
      if (shared.keys[i].visible) sum += weights[i] = expf(weights[i] - max);
    }
    sum = sum_lanes(sum);
    __syncwarp();
    if (lane != 0) return;
    shared.keep[h] = before.factor(max);
    shared.masses[h] = {max, shared.keep[h] * before.sum + sum};
  }

  __device__ void add_values(int count) {
    if (crew >= crews) return;
#pragma unroll
    for (int h = 0; h < tile_heads; ++h) sums[h] = scaled_sum({}, shared.keep[h], sums[h]);
    for (int i = crew; i < count; i += crews) {
      const Key& key = shared.keys[i];
      if (!key.visible) continue;  // Its V may be NaN, which a zero would not cancel.
      const float4 v = load_quad(cache_run(v_cache_of(args, key), key.v, task.kv_head, column));
#pragma unroll
      for (int h = 0; h < tile_heads; ++h) sums[h] = scaled_sum(sums[h], shared.weights[h][i], v);
    }
  }

  __device__ void attend(KeyRange keys) {
    for (int first = keys.begin; first < keys.end; first += tile_keys) {
      const int count = smaller(tile_keys, keys.end - first);
      find_keys(first, count);
      __syncthreads();
      multiply_keys(count);
      __syncthreads();
      for (int h = threadIdx.x / warp_lanes; h < tile_heads; h += block_threads / warp_lanes) {
        weigh_head(h, first);
      }
      __syncthreads();
      add_values(count);
      __syncthreads();
    }
  }

  // Adds up the crews' sums, which are in the exchange.
  __device__ void write_head(const Schedule& schedule, int h) const {
    const int head = task.first_head + h;
    const int64_t row = task.packed * args.heads + head;
    const Normaliser norm = normaliser(args, head, shared.masses[h]);
    const float* parts = &shared.exchange[0].x;
    for (int d = threadIdx.x; d < args.v_dim; d += block_threads) {
      float sum = 0.0f;
      for (int c = 0; c < crews; ++c) sum += parts[c * args.v_dim + d];
      if (schedule.splits > 1) {
        schedule.sums(args, row, task.split)[d] = sum;
      } else {
        store_head(args.out, query, head, d, sum * norm.factor);
      }
    }
    if (threadIdx.x != 0) return;
    if (schedule.splits > 1) {
      schedule.mass(args, row, task.split) = shared.masses[h];
    } else {
      store_head(args.lse, query, head, 0, norm.lse);
    }
  }

  __device__ void write(const Schedule& schedule) {
#pragma unroll 1
    for (int h = 0; h < task.heads; ++h) {
      // Registers cannot be indexed, so the sums move down to the front in turn.
      shared.exchange[threadIdx.x] = sums[0];
#pragma unroll
      for (int later = 1; later < tile_heads; ++later) sums[later - 1] = sums[later];
      __syncthreads();
      write_head(schedule, h);
      __syncthreads();
    }
  }

  static __device__ float4 scaled_sum(float4 sum, float factor, float4 v) {
    return {sum.x + factor * v.x, sum.y + factor * v.y, sum.z + factor * v.z, sum.w + factor * v.w};
  }
};

template <int tile_heads>
__global__ void __launch_bounds__(block_threads)
    attend(const __grid_constant__ AttentionArgs args, Schedule schedule) {
  __shared__ Shared<tile_heads> shared;
  extern __shared__ float4 q[];
  const Task task = schedule.task(args, blockIdx.x);
  Attender<tile_heads> attender{args, task, find_query(args, task.packed, task.first_head), shared,
                                &q[0].x};
  attender.start();
  attender.attend(schedule.keys_of_split(attender.query.keys, task.split));
  attender.write(schedule);
}

// A block per token and head.
__global__ void __launch_bounds__(block_threads)
    merge(const __grid_constant__ AttentionArgs args, Schedule schedule) {
  __shared__ float factors[most_splits];
  const int64_t row = blockIdx.x;
  const int head = static_cast<int>(row % args.heads);
  const Mass total = schedule.total_mass(args, row);
  for (int split = threadIdx.x; split < schedule.splits; split += block_threads) {
    factors[split] = schedule.mass(args, row, split).factor(total.max);
  }
  __syncthreads();

  const Query query = find_query(args, row / args.heads, head);
  const Normaliser norm = normaliser(args, head, total);
  for (int d = threadIdx.x; d < args.v_dim; d += block_threads) {
    float sum = 0.0f;
    for (int split = 0; split < schedule.splits; ++split) {
      sum += factors[split] * schedule.sums(args, row, split)[d];
    }
    store_head(args.out, query, head, d, sum * norm.factor);
  }
  if (threadIdx.x == 0) store_head(args.lse, query, head, 0, norm.lse);
}

Schedule schedule_of(const AttentionArgs& args, void* workspace) {
  require_head_dim(args.v_dim);
  if (!args.v_is_k) require_head_dim(args.qk_dim);
  if (args.qk_dim > largest_latent_row)
    throw Unsupported("a latent row must have at most 640 values");
  const int tile_heads = args.group() > 2 * few_heads ? many_heads : few_heads;
  return make_schedule(args, {tile_heads, 2048, 2 * tile_keys}, workspace);
}

struct Attention {
  Needs query(const Call& call) {
    const AttentionArgs args = read_attention(call);
    return {schedule_of(args, nullptr).workspace_bytes(args)};
  }

  void plan(const Call& call) { check_tables(call, read_attention(call)); }

  void run(const Call& call) {
    const AttentionArgs args = read_attention(call);
    const Schedule schedule = schedule_of(args, call.workspace());
    const bool few = schedule.tile_heads <= few_heads;
    const std::size_t q_bytes = sizeof(float) * (few ? few_heads : many_heads) * args.qk_dim;
    launch(few ? attend<few_heads> : attend<many_heads>,
           {schedule.tasks(args), block_threads, q_bytes}, call, args, schedule);
    if (schedule.splits == 1) return;
    launch(merge, {args.tokens * args.heads, block_threads}, call, args, schedule);
  }
};

constexpr const char* declaration = "arithmetic=fp32,determinism=rerun";
const bool attention_added =
    add<Attention>("paged_attention", features::paged_attention, declaration) &&
    add<Attention>("mla_decode", features::mla_decode, declaration) &&
    add<Attention>("sparse_mla_decode", features::sparse_mla_decode, declaration) &&
    add<Attention>("block_sparse_attention", features::block_sparse_attention, declaration);

}  // namespace
}  // namespace kvgate::kernels::cuda
