#include "copy/reader.hpp"

#include <algorithm>
#include <bit>
#include <chrono>

namespace ulnet::copy {
namespace {

constexpr std::size_t min_chunk_bytes = 4096;
/// A rate limit makes reads small enough to spread them over each second.
constexpr std::uint64_t min_reads_per_second = 16;
/// Makes up for late timers, but not for a long idle period.
constexpr std::chrono::milliseconds max_rate_credit{50};

}  // namespace

ReadBudget::ReadBudget(Worker& worker, const Limits& limits, std::stop_token stop)
    : worker_(worker),
      limits_(limits),
      stop_(std::move(stop)),
      free_bytes_(limits.total_bytes),
      rate_deadline_(std::chrono::steady_clock::now()) {
  if (limits.bytes_per_second == 0) return;
  limits_.chunk_bytes =
      std::clamp<std::uint64_t>(std::bit_floor(limits.bytes_per_second / min_reads_per_second),
                                min_chunk_bytes, limits.chunk_bytes);
}

Task<ReadBuffer> ReadBudget::acquire(std::size_t size_bytes) {
  // The pool keeps the peak use of each size forever, so it serves only one size.
  const bool is_pooled = size_bytes > limits_.chunk_bytes / 2;
  ReadBuffer buffer;
  buffer.permit_ =
      co_await free_bytes_.acquire(is_pooled ? limits_.chunk_bytes : size_bytes, stop_);
  if (limits_.bytes_per_second != 0) co_await wait_for_rate(size_bytes);
  if (stop_.stop_requested()) co_return ReadBuffer();
  if (is_pooled) {
    buffer.pooled_memory_ = PooledBuffer(limits_.chunk_bytes);
    buffer.bytes_ = buffer.pooled_memory_.bytes().first(size_bytes);
  } else {
    // NOLINTNEXTLINE(*-avoid-c-arrays)
    buffer.heap_memory_ = std::make_unique_for_overwrite<std::byte[]>(size_bytes);
    buffer.bytes_ = {buffer.heap_memory_.get(), size_bytes};
  }
  co_return buffer;
}

Task<> ReadBudget::wait_for_rate(std::size_t size_bytes) {
  const Instant now = worker_.now();
  const std::chrono::duration<double> cost(static_cast<double>(size_bytes) /
                                           static_cast<double>(limits_.bytes_per_second));
  rate_deadline_ =
      std::max<Instant>(rate_deadline_, now - max_rate_credit) + std::chrono::ceil<Duration>(cost);
  if (rate_deadline_ > now) std::ignore = co_await worker_.sleep(rate_deadline_ - now, &stop_);
}

Task<> OrderedReader::start(fs::File& file, std::uint64_t offset, std::size_t size_bytes,
                            Handler handler) {
  ReadBuffer buffer = co_await budget_.acquire(size_bytes);
  if (buffer) reads_.spawn(read(file, offset, std::move(buffer), std::move(handler)));
}

Task<> OrderedReader::read(fs::File& file, std::uint64_t offset, ReadBuffer buffer,
                           Handler handler) {
  const std::uint64_t index = started_count_++;
  const std::span<const std::byte> bytes = buffer.get_bytes();
  const Result<std::size_t> count = co_await file.read(offset, buffer.get_bytes(), stop_);
  while (handled_count_ != index) co_await handler_started_.wait();
  ++handled_count_;
  handler_started_.notify_all();
  co_await handler(count.transform([&](std::size_t size) { return bytes.first(size); }));
}

}  // namespace ulnet::copy
