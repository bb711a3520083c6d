#include "copy/data_copier.hpp"

#include <algorithm>
#include <format>

namespace ulnet::copy {
namespace {

/// The default size of a kernel client's RPCs.
constexpr std::size_t copy_chunk_bytes = std::size_t{4} << 20U;
constexpr std::size_t copy_buffer_bytes = std::size_t{64} << 20U;
constexpr std::size_t max_open_file_count = 8;
constexpr std::uint64_t stat_block_bytes = 512;
constexpr std::uint64_t extent_alignment_bytes = 4096;
/// Reading this many zeros is cheaper than two more seeks.
constexpr std::uint64_t min_extent_bytes = std::uint64_t{256} << 10U;

constexpr std::uint64_t round_down(std::uint64_t value, std::uint64_t unit) {
  return value - (value % unit);
}

}  // namespace

DataCopier::DataCopier(const Environment& environment)
    : environment_(environment),
      stop_(environment.context.stop),
      reporter_(environment),
      budget_(*Worker::get_current(),
              {.chunk_bytes = copy_chunk_bytes,
               .total_bytes = copy_buffer_bytes,
               .bytes_per_second = environment.options.bytes_per_second},
              stop_),
      open_file_slots_(max_open_file_count) {}

Task<bool> DataCopier::copy(const Item& item, fs::File& file, const fs::Attributes& attributes,
                            CreateFile request) {
  request.file_id = next_file_id_++;
  Transfer transfer{
      .item = item, .file = file, .attributes = attributes, .file_id = request.file_id};
  environment_.progress.found_bytes += attributes.size_bytes;
  if (attributes.size_bytes <= budget_.get_chunk_bytes()) {
    co_return co_await copy_whole(transfer, std::move(request));
  }
  co_return co_await copy_in_chunks(transfer, std::move(request));
}

Task<bool> DataCopier::copy_whole(Transfer& transfer, CreateFile request) {
  const ReadBuffer buffer = co_await budget_.acquire(transfer.attributes.size_bytes);
  if (!buffer) co_return false;
  const std::span<std::byte> data = buffer.get_bytes();
  if (!data.empty()) {
    const Result<std::size_t> count = co_await transfer.file.read(0, data, stop_);
    if (!co_await check_read(transfer, count, data.size())) co_return false;
    if (!co_await check_unchanged(transfer)) co_return false;
  }
  Request write = WriteWholeFile{.file = std::move(request), .data = data};
  const Response response = co_await reporter_.execute(transfer.item, std::move(write));
  environment_.progress.copied_bytes += data.size();
  co_return !response.has_failed();
}

Task<bool> DataCopier::copy_in_chunks(Transfer& transfer, CreateFile request) {
  const base::Semaphore::Permit slot = co_await open_file_slots_.acquire(1, stop_);
  if (!slot) co_return false;
  if ((co_await reporter_.execute(transfer.item, std::move(request))).has_failed()) co_return false;

  const std::uint64_t size_bytes = transfer.attributes.size_bytes;
  const std::size_t chunk_bytes = budget_.get_chunk_bytes();
  OrderedReader reader(budget_, stop_);
  for (std::uint64_t offset = 0; offset < size_bytes && should_continue(transfer);) {
    const Extent extent = co_await find_data(transfer, offset);
    environment_.progress.copied_bytes += extent.start - offset;
    for (offset = extent.start; offset < extent.end && should_continue(transfer);) {
      const Extent chunk{offset,
                         std::min(extent.end, round_down(offset, chunk_bytes) + chunk_bytes)};
      co_await reader.start(
          transfer.file, offset, chunk.end - offset,
          std::bind_front(&DataCopier::write_chunk, this, std::ref(transfer), chunk));
      offset = chunk.end;
    }
  }
  co_await reader.join();

  const bool is_complete = should_continue(transfer) && co_await check_unchanged(transfer);
  Request last_request = DiscardFile{transfer.file_id};
  if (is_complete) last_request = CommitFile{.file_id = transfer.file_id, .size_bytes = size_bytes};
  const Response response = co_await reporter_.execute(transfer.item, std::move(last_request));
  co_return is_complete && !response.has_failed();
}

// A low block count proves nothing, because ZFS compresses and counts blocks late. It only makes
// the seeks worth their RPCs. If they fail, the destination still finds the zeros.
Task<DataCopier::Extent> DataCopier::find_data(const Transfer& transfer, std::uint64_t offset) {
  const std::uint64_t size_bytes = transfer.attributes.size_bytes;
  const Extent remainder{.start = offset, .end = size_bytes};
  if (transfer.attributes.block_count >= size_bytes / stat_block_bytes) co_return remainder;
  const auto data = co_await transfer.file.seek(offset, fs::SeekTarget::data, stop_);
  if (!data && fs::get_errno(data.error()) != ENXIO) co_return remainder;
  if (!data || *data >= size_bytes) co_return Extent{.start = size_bytes, .end = size_bytes};

  const std::uint64_t start = std::max(offset, round_down(*data, extent_alignment_bytes));
  const auto hole = co_await transfer.file.seek(*data, fs::SeekTarget::hole, stop_);
  const std::uint64_t hole_offset = std::min(hole.value_or(size_bytes), size_bytes);
  const std::uint64_t end =
      std::max(round_down(hole_offset + extent_alignment_bytes - 1, extent_alignment_bytes),
               start + min_extent_bytes);
  co_return Extent{.start = start, .end = std::min(end, size_bytes)};
}

Task<> DataCopier::write_chunk(Transfer& transfer, Extent chunk,
                               Result<std::span<const std::byte>> data) {
  const auto count = data.transform([](auto bytes) { return bytes.size(); });
  if (!co_await check_read(transfer, count, chunk.end - chunk.start)) co_return;
  Request write = WriteData{.file_id = transfer.file_id, .offset = chunk.start, .data = *data};
  const Response response = co_await environment_.destination.execute(std::move(write));
  environment_.progress.copied_bytes += data->size();
  if (response.has_failed() && !std::exchange(transfer.has_failed, true)) {
    co_await reporter_.report_destination_error(transfer.item, response);
  }
}

Task<bool> DataCopier::check_read(Transfer& transfer, Result<std::size_t> count,
                                  std::size_t expected_count) {
  if (!should_continue(transfer)) co_return false;
  if (count && *count == expected_count) co_return true;
  transfer.has_failed = true;
  if (count) {
    co_await report_change(transfer);
  } else {
    co_await reporter_.report_source_error(transfer.item, "error reading", count.error());
  }
  co_return false;
}

// Costs no RPC while this client still holds the locks of the first stat.
Task<bool> DataCopier::check_unchanged(Transfer& transfer) {
  const auto attributes = co_await transfer.file.stat(fs::AttributeMask::all, stop_);
  if (!attributes) {
    co_await reporter_.report_source_error(transfer.item, "cannot fstat", attributes.error());
    co_return false;
  }
  if (attributes->size_bytes == transfer.attributes.size_bytes &&
      attributes->modification_time == transfer.attributes.modification_time) {
    co_return true;
  }
  co_await report_change(transfer);
  co_return false;
}

Task<> DataCopier::report_change(const Transfer& transfer) {
  return reporter_.report_error(std::format("skipping file {}, as it changed while being copied",
                                            reporter_.quote_source(transfer.item)));
}

}  // namespace ulnet::copy
