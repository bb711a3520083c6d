// Tests memory registration, remote access bounds and the cost of messages.
#include <rdma/rdma_cma.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <format>
#include <map>
#include <print>

#include "drivers/o2ib/verbs/fixture.hpp"
#include "drivers/o2ib/verbs/handles.hpp"

namespace ulnet::test {
namespace {

/// Observes, and may modify, every work request that this process posts.
class PostInterceptor {
 public:
  explicit PostInterceptor(std::function<void(ibv_send_wr&)> modify = [](ibv_send_wr&) {})
      : modify_(std::move(modify)), devices_(rdma_get_devices(nullptr)) {
    current = this;
    for (ibv_context** device = devices_.get(); *device != nullptr; ++device) {
      original_ops_[*device] = (*device)->ops;
      (*device)->ops.post_send = post_send;
      (*device)->ops.post_recv = post_receive;
    }
  }
  ~PostInterceptor() {
    for (const auto& [device, real] : original_ops_) device->ops = real;
  }

  std::atomic<std::uint64_t> post_count{0};
  std::atomic<std::uint64_t> signalled_count{0};

 private:
  static int post_send(ibv_qp* queue_pair, ibv_send_wr* first, ibv_send_wr** bad_request) {
    ++current->post_count;
    for (ibv_send_wr* request = first; request != nullptr; request = request->next) {
      if ((request->send_flags & IBV_SEND_SIGNALED) != 0) ++current->signalled_count;
      current->modify_(*request);
    }
    return current->original_ops_.at(queue_pair->context).post_send(queue_pair, first, bad_request);
  }
  static int post_receive(ibv_qp* queue_pair, ibv_recv_wr* first, ibv_recv_wr** bad_request) {
    ++current->post_count;
    return current->original_ops_.at(queue_pair->context).post_recv(queue_pair, first, bad_request);
  }

  // NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables,readability-identifier-naming)
  static inline PostInterceptor* current = nullptr;
  std::function<void(ibv_send_wr&)> modify_;
  o2ib::Handle<ibv_context*, rdma_free_devices> devices_;
  std::map<ibv_context*, ibv_context_ops> original_ops_;
};

class Memory : public RdmaDeviceFixture {
 protected:
  /// Runs `test` on two new nodes with memory windows, then on two without.
  void run_with_and_without_windows(const std::function<void(bool use_windows)>& test) {
    for (const bool use_windows : {true, false}) {
      SCOPED_TRACE(use_windows ? "with windows" : "with a registration for each transfer");
      server_config.o2ib.memory_windows = client_config.o2ib.memory_windows = use_windows;
      start_nodes();
      test(use_windows);
      stop_nodes();
    }
  }
  [[nodiscard]] std::uint64_t get_registration_count() const {
    return get_server().counters().registrations + get_client().counters().registrations;
  }

  /// PUTs a pattern from the first third of `memory` to the second, and GETs it into the third.
  void check_round_trip(std::span<std::byte> memory, std::size_t segment_size) {
    const std::size_t size = memory.size() / 3;
    const Bytes data = make_pattern(size, ++round_trip_count_);
    std::array<std::vector<std::span<std::byte>>, 3> thirds;
    for (std::size_t offset = 0; offset < size; offset += segment_size) {
      const std::size_t segment = std::min(segment_size, size - offset);
      for (std::size_t third = 0; third < 3; ++third) {
        thirds.at(third).push_back(memory.subspan((3 * offset) + (third * segment), segment));
      }
      std::memcpy(thirds[0].back().data(), &data[offset], segment);
    }
    const Region region = expose(thirds[1]);
    EXPECT_EQ(require_value(put(thirds[0])).size_bytes, size);
    EXPECT_EQ(require_value(get(thirds[2])).size_bytes, size);
    for (std::size_t index = 0; const auto segment : thirds[2]) {
      ASSERT_EQ(std::memcmp(segment.data(), &data[segment_size * index++], segment.size()), 0)
          << size;
    }
  }

 private:
  std::uint64_t round_trip_count_ = 0;
};

TEST_P(Memory, TransfersPooledHeapAndScatteredBuffers) {
  run_with_and_without_windows([this](bool) {
    for (const std::size_t size : {3977UL, 20'000UL, 300'001UL}) {
      Bytes heap(3 * size);
      const PooledBuffer pooled(3 * size);
      for (const std::size_t segment : {size, 500UL, 4096UL, 70'000UL}) {
        check_round_trip(heap, segment);
        check_round_trip(pooled.bytes(), segment);
      }
    }
  });
}

TEST_P(Memory, PooledBuffersNeedNoRegistrationWithWindows) {
  run_with_and_without_windows([this](bool use_windows) {
    const PooledBuffer memory(3 * 65536UL);
    check_round_trip(memory.bytes(), 65536);
    const std::uint64_t initial = get_registration_count();
    for (int iteration = 0; iteration < 5; ++iteration) check_round_trip(memory.bytes(), 65536);
    EXPECT_EQ(get_registration_count() - initial, use_windows ? 0 : 10);
  });
}

TEST_P(Memory, WindowSurvivesKeyWraparound) {
  start_nodes();
  Bytes memory(4000);
  const Region region = expose(memory);
  for (std::uint64_t iteration = 0; iteration < 260; ++iteration) {
    const Bytes data = make_pattern(memory.size(), iteration);
    require_value(put(data));
    ASSERT_EQ(memory, data);
  }
}

TEST_P(Memory, WritesLargeContiguousBuffersZeroCopy) {
  Bytes source = make_pattern(100'000);
  Bytes target(source.size());
  std::atomic<int> zero_copy_count{0};
  const PostInterceptor interceptor([&](const ibv_send_wr& request) {
    if (request.opcode == IBV_WR_RDMA_WRITE && request.sg_list->length == source.size() &&
        request.sg_list->addr == reinterpret_cast<std::uintptr_t>(source.data()) &&
        request.wr.rdma.remote_addr == reinterpret_cast<std::uintptr_t>(target.data())) {
      ++zero_copy_count;
    }
  });
  run_with_and_without_windows([&](bool) {
    const Region region = expose(target);
    require_value(put(source));
  });
  EXPECT_EQ(zero_copy_count, 2);
}

TEST_P(Memory, RejectsOutOfBoundsAndStaleWrites) {
  enum class Fault : std::uint8_t { none, one_byte_early, one_byte_late, earlier_transfer };
  std::atomic<Fault> fault{Fault::none};
  decltype(ibv_send_wr::wr) previous_target{};
  const PostInterceptor interceptor([&](ibv_send_wr& request) {
    if (request.opcode != IBV_WR_RDMA_WRITE) return;
    if (fault == Fault::none) previous_target = request.wr;
    if (fault == Fault::one_byte_early) --request.wr.rdma.remote_addr;
    if (fault == Fault::one_byte_late) ++request.wr.rdma.remote_addr;
    if (fault == Fault::earlier_transfer) request.wr = previous_target;
  });
  run_with_and_without_windows([&](bool) {
    const PooledBuffer memory(100'000);
    const PooledBuffer data(30'000);
    std::ranges::fill(data, std::byte{1});
    const Region region = expose(memory.bytes());
    for (const Fault injected_fault :
         {Fault::one_byte_early, Fault::one_byte_late, Fault::earlier_transfer}) {
      fault = Fault::none;
      remote.offset = 0;
      require_value(put(data.bytes()));
      std::ranges::fill(memory, std::byte{});
      fault = injected_fault;
      remote.offset = 50'000;
      EXPECT_TRUE(has_error(put(data.bytes()), Errc::connection_lost));
      EXPECT_EQ(std::ranges::count(memory, std::byte{1}), 0);
    }
  });
}

TEST_P(Memory, CancelledGetBufferIsNotWritten) {
  run_with_and_without_windows([this](bool) {
    Bytes memory = make_pattern(200'000);
    const Region region = expose(memory);
    const PooledBuffer destination(memory.size());
    require_value(get(destination.bytes()));

    WorkerBlocker blocker(get_server().worker());
    const std::uint64_t sent = get_client().counters().sent;
    std::stop_source source;
    const std::stop_token token = source.get_token();
    AsyncResult outcome;
    get_client().worker().get(remote, destination.bytes(), {.stop = &token},
                              outcome.make_completion());
    ASSERT_TRUE(wait_until([&] { return get_client().counters().sent > sent; }));
    source.request_stop();
    EXPECT_TRUE(has_error(outcome.get(), Errc::cancelled));
    std::ranges::fill(destination, std::byte{});
    blocker.release();

    Bytes retry_buffer(memory.size());
    EXPECT_TRUE(wait_until([&] { return get(retry_buffer).has_value(); }));
    EXPECT_EQ(std::ranges::count(destination, std::byte{}), destination.size());
  });
}

TEST_P(Memory, UnlinkingSinkOfRespondingPeerKeepsConnection) {
  run_with_and_without_windows([this](bool) {
    const Bytes data = make_pattern(200'000);
    Bytes memory(data.size());
    Region region = expose(memory);
    require_value(put(data));

    // Only one node runs at a time, so PUT_DONE is unread when the region is unlinked.
    const auto wait_for_post = [](const Node& node, const std::function<void()>& cause) {
      const std::uint64_t post_count = node.counters().send_posts;
      cause();
      EXPECT_TRUE(wait_until([&] { return node.counters().send_posts > post_count; }));
    };
    AsyncResult outcome;
    WorkerBlocker request_blocker(get_server().worker());
    wait_for_post(get_client(),
                  [&] { get_client().worker().put(remote, data, {}, outcome.make_completion()); });
    WorkerBlocker ack_blocker(get_client().worker());
    wait_for_post(get_server(), [&] { request_blocker.release(); });
    std::promise<std::uint64_t> registration_count;
    WorkerBlocker done_blocker(get_server().worker(), [&] {
      region.unlink();
      registration_count.set_value(get_registration_count());
    });
    ack_blocker.release();
    EXPECT_TRUE(outcome.get());
    done_blocker.release();
    const std::uint64_t expected_count = registration_count.get_future().get();

    EXPECT_TRUE(get_client().worker().ping(server_config.nids[0]).wait());
    EXPECT_EQ(get_registration_count(), expected_count) << "a new connection was opened";
  });
}

TEST_P(Memory, ShortOrMissingWholeReplyFails) {
  start_nodes();
  Bytes memory(5000);
  Bytes destination(6000);
  EXPECT_TRUE(has_error(get(destination), Errc::remote, "matched no region"));
  const Region region = require_value(get_server().worker().expose(
      memory, {.portal = portal, .allow = put_and_get, .truncate = true}));
  EXPECT_TRUE(has_error(get(destination), Errc::protocol, "5000 bytes, expected 6000"));
}

INSTANTIATE_RDMA_SUITE(Memory);

using Cost = RdmaDeviceFixture;

TEST_P(Cost, BatchesPostsAndCompletionsOfSmallMessages) {
  for (const std::size_t depth : {8U, 64U}) {
    client_config.o2ib.queue_depth = depth;
    const PostInterceptor interceptor;
    start_nodes();
    Bytes data(64);
    {
      const Region region = expose(data);
      Worker& worker = get_client().worker();
      const LoadGenerator load(worker, 64, [&](std::size_t, Completion<Transferred> on_complete) {
        worker.put(remote, data, {.ack = true}, std::move(on_complete));
      });
      ASSERT_TRUE(load.wait_for_successes(3000));
    }
    const auto sum_counter = [this](std::uint64_t Counters::* counter) {
      return static_cast<double>(get_server().counters().*counter +
                                 get_client().counters().*counter);
    };
    const double post_count =
        sum_counter(&Counters::send_posts) + sum_counter(&Counters::receive_posts);
    EXPECT_NEAR(post_count, static_cast<double>(interceptor.post_count), 4);
    EXPECT_NEAR(sum_counter(&Counters::signalled_sends),
                static_cast<double>(interceptor.signalled_count), 2);
    // The number of messages per post depends on timing, so it is printed but not asserted.
    EXPECT_LT(sum_counter(&Counters::signalled_sends) / sum_counter(&Counters::sent), 0.25);
    std::println("depth {}: {:.3f} posts and {:.3f} signalled sends for each message", depth,
                 post_count / sum_counter(&Counters::sent),
                 sum_counter(&Counters::signalled_sends) / sum_counter(&Counters::sent));
    stop_nodes();
  }
}

TEST_P(Cost, FloodDoesNotStarveConnectionsTimersOrAccepts) {
  client_config.o2ib.queue_depth = 128;
  start_nodes();
  Bytes data(64);
  const Region region = expose(data);
  Worker& worker = get_client().worker();
  const LoadGenerator flood(worker, 1000, [&](std::size_t, Completion<Transferred> on_complete) {
    worker.put(remote, data, {}, std::move(on_complete));
  });
  ASSERT_TRUE(flood.wait_for_successes(1000));

  const Node other = start_node(make_test_config(allocate_nid()));
  for (int count = 0; count < 10; ++count) {
    require_value(other.worker().ping(remote.peer.nid).wait());
  }
  require_value(get_server().worker().sleep(1ms).wait());
  EXPECT_TRUE(flood.wait_for_successes(1000));
  EXPECT_EQ(flood.failure_count, 0U);
}

TEST_P(Cost, IdleConnectionLetsWorkersSleep) {
  start_nodes();
  require_value(get_client().worker().ping(remote.peer.nid).wait());
  EXPECT_TRUE(wait_until([] {
    const std::clock_t initial = std::clock();
    std::this_thread::sleep_for(200ms);
    return std::clock() - initial < CLOCKS_PER_SEC / 50;
  }));
}

TEST_P(Cost, ProbesAfterTrafficOnlyWithAlternativeRail) {
  std::atomic<int> noop_count{0};
  const PostInterceptor interceptor([&noop_count](const ibv_send_wr& request) {
    if (request.opcode == IBV_WR_SEND && request.sg_list->length == 48) ++noop_count;
  });
  start_nodes();
  require_value(get_client().worker().ping(remote.peer.nid).wait());
  std::this_thread::sleep_for(3500ms);
  EXPECT_EQ(noop_count, 0);
  stop_nodes();

  server_config.nids.push_back(allocate_nid());
  start_nodes();
  const Region region = expose({});
  require_value(put({}));
  std::this_thread::sleep_for(500ms);
  noop_count = 0;
  EXPECT_TRUE(wait_until([&] { return noop_count > 0; }));
}

INSTANTIATE_RDMA_SUITE(Cost);

/// Runs as an unprivileged user with the default RLIMIT_MEMLOCK of 8 MiB.
class Unprivileged : public Memory {
 protected:
  void SetUp() override {
    if (geteuid() == 0) GTEST_SKIP() << "root may lock any amount of memory";
    RdmaDeviceFixture::SetUp();
    set_memlock_limit(8 * mebibyte);
  }
  static void set_memlock_limit(std::size_t bytes) {
    const rlimit limit{.rlim_cur = bytes, .rlim_max = 8 * mebibyte};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  }
};

TEST_P(Unprivileged, CompletesTransfersBeyondMemlockLimit) {
  const Bytes data = make_pattern(mebibyte);
  run_with_and_without_windows([&](bool) {
    // Each node is both a source and a sink, of pooled and of heap memory.
    std::vector<PooledBuffer> pooled;
    std::vector<Bytes> heap;
    std::vector<std::span<std::byte>> buffers;
    std::vector<Region> regions;
    CompletionCounter counter;
    for (std::uint64_t index = 0; index < 12; ++index) {
      const Node& target = index % 2 == 0 ? get_server() : get_client();
      const Node& source = index % 2 == 0 ? get_client() : get_server();
      const std::span sink(index % 4 < 2 ? pooled.emplace_back(mebibyte).bytes()
                                         : std::span(heap.emplace_back(mebibyte)));
      std::memset(sink.data(), 0, sink.size());
      buffers.push_back(sink);
      regions.push_back(
          require_value(target.worker().expose(sink, {.portal = portal, .match_bits = index})));
      source.worker().put({.peer = target.nids()[0], .portal = portal, .match_bits = index}, data,
                          {.ack = true}, counter.make_completion());
    }
    ASSERT_TRUE(counter.wait_for_total(buffers.size()));
    EXPECT_EQ(counter.failure_count, 0U);
    for (const auto& buffer : buffers) {
      EXPECT_EQ(std::memcmp(buffer.data(), data.data(), mebibyte), 0);
    }
  });
}

TEST_P(Unprivileged, NewConnectionHasMemlockPriorityOverTransfers) {
  // Enough for four queue pairs and two transfers, or for two queue pairs and six transfers.
  set_memlock_limit(mebibyte + 300'000);
  start_nodes();
  const Node other = start_node(make_test_config(allocate_nid()));
  Bytes memory(120'000);
  const Region region = expose(memory);
  std::vector<Bytes> copies(8, memory);
  Worker& worker = get_client().worker();
  const LoadGenerator reads(worker, copies.size(),
                            [&](std::size_t slot, Completion<Transferred> on_complete) {
                              worker.get(remote, copies[slot], {}, std::move(on_complete));
                            });
  ASSERT_TRUE(reads.wait_for_successes(8));
  require_value(other.worker().ping(remote.peer.nid).wait());
  EXPECT_TRUE(reads.wait_for_successes(8));
  EXPECT_EQ(reads.failure_count, 0U);
}

TEST_P(Unprivileged, ReportsInsufficientMemlockLimit) {
  set_memlock_limit(65536);
  EXPECT_TRUE(has_error(Node::start(server_config), Errc::system, "memory-lock limit of 64 KiB"));

  set_memlock_limit(mebibyte);
  start_nodes();
  Bytes memory(mebibyte);
  const Region region = expose(memory);
  Bytes destination(mebibyte);
  EXPECT_TRUE(has_error(get(destination), Errc::system, "memory-lock limit of 1024 KiB"));
  EXPECT_TRUE(has_error(put(destination), Errc::remote, "Cannot allocate memory"));
  EXPECT_TRUE(put(std::span(destination).first(100'000)));
}

TEST_P(Unprivileged, ReportsPrivilegedPortErrors) {
  server_config.o2ib.accept = Accept::secure;
  start_nodes();
  EXPECT_TRUE(has_error(put({}), Errc::source_port_refused, "below 1024"));
  EXPECT_TRUE(
      has_error(Node::start({.nids = {allocate_nid()}}), Errc::system, "requires privilege"));
}

INSTANTIATE_RDMA_SUITE(Unprivileged);

/// Shows why a GET uses RDMA only if `whole_reply` is set. The interop suite runs this test.
TEST(KernelPeer, ReportsShortReplyWithoutWritingIt) {
  const char* const kernel = std::getenv("ULNET_TEST_KERNEL");  // NOLINT(concurrency-mt-unsafe)
  if (kernel == nullptr) GTEST_SKIP() << "ULNET_TEST_KERNEL is not set to a kernel node's NID";
  const Node node =
      start_node({.nids = {require_value(choose_source(parse_nid(kernel)))}, .one_shot = true});
  Remote ping_buffer{.peer = parse_nid(kernel), .match_bits = std::uint64_t{1} << 63U};
  const PooledBuffer sink(8192);
  const std::size_t size =
      require_value(node.worker().get(ping_buffer, sink.bytes()).wait()).size_bytes;
  EXPECT_LT(std::ranges::count(sink.bytes().first(size), std::byte{}), size);

  std::ranges::fill(sink, std::byte{});
  ping_buffer.whole_reply = true;
  EXPECT_TRUE(has_error(node.worker().get(ping_buffer, sink.bytes()).wait(), Errc::protocol,
                        std::format("{} bytes, expected 8192", size)));
  EXPECT_EQ(std::ranges::count(sink, std::byte{}), sink.size());
}

}  // namespace
}  // namespace ulnet::test
