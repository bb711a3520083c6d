// Direct reads of source files, with a limit on their memory and their rate.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <ulnet/buffer_pool.hpp>
#include <ulnet/fs/file.hpp>

#include "base/semaphore.hpp"
#include "base/task_group.hpp"

namespace ulnet::copy {

/// How many files a command works on at once. A small file is a chain of round trips.
inline constexpr std::size_t max_concurrent_file_count = 256;

/// Memory for one read. False if the wait for it was interrupted.
class ReadBuffer {
 public:
  ReadBuffer() = default;
  explicit operator bool() const { return static_cast<bool>(permit_); }
  [[nodiscard]] std::span<std::byte> get_bytes() const { return bytes_; }

 private:
  friend class ReadBudget;

  base::Semaphore::Permit permit_;
  PooledBuffer pooled_memory_;
  std::unique_ptr<std::byte[]> heap_memory_;  // NOLINT(*-avoid-c-arrays)
  std::span<std::byte> bytes_;
};

class ReadBudget {
 public:
  struct Limits {
    /// The size of the largest read.
    std::size_t chunk_bytes = 0;
    std::size_t total_bytes = 0;
    /// 0 means no limit.
    std::uint64_t bytes_per_second = 0;
  };

  ReadBudget(Worker& worker, const Limits& limits, std::stop_token stop);

  [[nodiscard]] std::size_t get_chunk_bytes() const { return limits_.chunk_bytes; }
  /// Waits until the limits allow a read of `size_bytes`, which is at most get_chunk_bytes().
  Task<ReadBuffer> acquire(std::size_t size_bytes);

 private:
  Task<> wait_for_rate(std::size_t size_bytes);

  Worker& worker_;
  Limits limits_;
  std::stop_token stop_;
  base::Semaphore free_bytes_;
  /// When the reads so far have used up the rate.
  Instant rate_deadline_;
};

/// Runs reads concurrently, and starts their handlers in order.
class OrderedReader {
 public:
  /// Gets fewer bytes than requested at the end of the file. They are valid until it completes.
  using Handler = std::function<Task<>(Result<std::span<const std::byte>>)>;

  OrderedReader(ReadBudget& budget, std::stop_token stop)
      : budget_(budget), stop_(std::move(stop)) {}

  /// Returns when the read has started, or has been interrupted and never will. `file` must stay
  /// open as long as `handler` exists.
  Task<> start(fs::File& file, std::uint64_t offset, std::size_t size_bytes, Handler handler);
  /// Waits for all handlers.
  Task<> join() { return reads_.join(); }

 private:
  Task<> read(fs::File& file, std::uint64_t offset, ReadBuffer buffer, Handler handler);

  ReadBudget& budget_;
  std::stop_token stop_;
  std::uint64_t started_count_ = 0;
  std::uint64_t handled_count_ = 0;
  base::ConditionVariable handler_started_;
  base::TaskGroup reads_;
};

}  // namespace ulnet::copy
