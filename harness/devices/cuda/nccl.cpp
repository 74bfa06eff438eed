#include "harness/devices/cuda/nccl.hpp"

#include <cstdlib>
#include <numeric>

#include "harness/core/error.hpp"
#include "harness/core/stopwatch.hpp"
#include "harness/devices/cuda/runtime.hpp"

namespace kvgate::harness::cuda {
namespace {

// NCCL is optional and no part of the toolkit, so its few constants are restated.
constexpr int nccl_sum = 0;
constexpr int nccl_bfloat16 = 9;
constexpr int timed_calls = 50;

class Nccl : public Collectives {
 public:
  explicit Nccl(int ranks) : ordinals_(ranks), communicators_(ranks), streams_(ranks) {
    if (!library_) {
      throw CannotRun("NCCL is needed, as from the package nvidia-nccl-cu{}: {}",
                      CUDART_VERSION / 1000, library_.error());
    }
    std::iota(ordinals_.begin(), ordinals_.end(), 0);
    if (ranks == 1) check(cudaGetDevice(ordinals_.data()), "cudaGetDevice");
    // All the ranks are in this process, so NCCL's start-up needs no network.
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    call("ncclCommInitAll", communicators_.data(), ranks, ordinals_.data());
    each_rank([&](int rank) { check(cudaStreamCreate(&streams_[rank]), "cudaStreamCreate"); });
  }
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  ~Nccl() override {
    for (auto* communicator : communicators_) {
      library_.find<int(void*)>("ncclCommAbort")(communicator);
    }
    for (auto* stream : streams_) cudaStreamDestroy(stream);
  }

  int ranks() const override { return static_cast<int>(ordinals_.size()); }

  CollectiveRun run(Collective collective, const RankValues& inputs) override {
    const std::size_t count = inputs.front().size();
    const std::size_t out_count = collective == Collective::all_gather ? count * ranks() : count;
    std::vector<std::shared_ptr<std::byte>> in;
    std::vector<std::shared_ptr<std::byte>> out;
    each_rank([&](int rank) {
      in.push_back(allocate(static_cast<Index>(2 * count)));
      out.push_back(allocate(static_cast<Index>(2 * out_count)));
      check(cudaMemcpy(in[rank].get(), inputs[rank].data(), 2 * count, cudaMemcpyHostToDevice),
            "cudaMemcpy");
    });
    const auto launch = [&] {
      call("ncclGroupStart");
      for (int rank = 0; rank < ranks(); ++rank) {
        if (collective == Collective::all_reduce) {
          call("ncclAllReduce", in[rank].get(), out[rank].get(), count, nccl_bfloat16, nccl_sum,
               communicators_[rank], streams_[rank]);
        } else {
          call("ncclAllGather", in[rank].get(), out[rank].get(), count, nccl_bfloat16,
               communicators_[rank], streams_[rank]);
        }
      }
      call("ncclGroupEnd");
    };
    launch();  // The first call makes its connections.
    synchronize();
    each_rank(
        [&](int rank) { check(cudaMemset(out[rank].get(), 0xff, 2 * out_count), "cudaMemset"); });
    synchronize();
    const Stopwatch watch;
    for (int i = 0; i < timed_calls; ++i) launch();
    synchronize();
    CollectiveRun done{RankValues(ranks()), watch.microseconds() / timed_calls};
    each_rank([&](int rank) {
      done.outputs[rank].resize(out_count);
      check(cudaMemcpy(done.outputs[rank].data(), out[rank].get(), 2 * out_count,
                       cudaMemcpyDeviceToHost),
            "cudaMemcpy");
    });
    return done;
  }

 private:
  template <class... Argument>
  void call(const char* name, Argument... arguments) const {
    if (const int status = library_.find<int(Argument...)>(name)(arguments...); status != 0) {
      throw CannotRun("{}: {}", name,
                      library_.find<const char*(int)>("ncclGetErrorString")(status));
    }
  }

  template <class Work>
  void each_rank(Work work) const {
    for (int rank = 0; rank < ranks(); ++rank) {
      check(cudaSetDevice(ordinals_[rank]), "cudaSetDevice");
      work(rank);
    }
  }

  void synchronize() const {
    each_rank([](int /*rank*/) { check(cudaDeviceSynchronize(), "cudaDeviceSynchronize"); });
  }

  SharedLibrary library_{{"libnccl.so.2"}};
  std::vector<int> ordinals_;
  std::vector<void*> communicators_;
  std::vector<cudaStream_t> streams_;
};

}  // namespace

std::unique_ptr<Collectives> make_collectives(int ranks) { return std::make_unique<Nccl>(ranks); }

}  // namespace kvgate::harness::cuda
