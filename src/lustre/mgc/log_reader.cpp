#include "lustre/mgc/log_reader.hpp"

#include <algorithm>
#include <format>

namespace ulnet::lustre {

Task<Result<void>> LogReader::open(MgsSession& session) {
  const auto cursor = co_await session.open_log({.name = name_});
  is_open_ = cursor.has_value();
  if (!cursor) co_return fail(cursor.error());
  if (cursor->object != start_.object || cursor->object_generation != start_.object_generation) {
    start_.object = cursor->object;
    start_.object_generation = cursor->object_generation;
    reset();
  }
  co_return Result<void>{};
}

Task<Result<void>> LogReader::read(MgsSession& session) {
  if (!is_open_) co_return Result<void>{};
  const auto header = co_await read_header(session);
  if (!header) co_return fail(header.error());
  if (header->last_index < last_index_) reset();
  log_.set_header(*header);

  // The MGS searches forward from this position, just after the header, to the requested record.
  mgs::LogCursor next = start_;
  next.offset = next.size_bytes = mgs::log_block_bytes;
  while (last_index_ < header->last_index) {
    next.requested_index = last_index_ + 1;
    const auto block = co_await session.read_log_block(next);
    if (!block) co_return fail(block.error());
    if (block->cursor.saved_index < next.requested_index) {
      co_return fail_as_corrupt(
          std::format("block ends at record {}, before the requested record {}",
                      block->cursor.saved_index, next.requested_index));
    }
    if (const auto result = log_.process_block(block->records); !result) {
      co_return fail_as_corrupt(result.error().message);
    }
    next.saved_index = block->cursor.saved_index;
    next.offset = block->cursor.offset;
    last_index_ = std::min(next.saved_index, header->last_index);
  }
  co_return Result<void>{};
}

Task<Result<mgs::LogHeader>> LogReader::read_header(MgsSession& session) {
  auto header = co_await session.read_log_header(start_);
  if (!header && header.error().code == Errc::timed_out) {
    header.error().message = std::format(
        "the MGS sends small replies, but one of {} bytes did not arrive; compare the MTU of each "
        "interface and switch port on the path, and read the server's kernel log",
        mgs::log_block_bytes);
  }
  if (header &&
      (header->type != mgs::LogHeader::magic || header->size_bytes != mgs::log_block_bytes)) {
    co_return fail_as_corrupt(
        std::format("header has type {:#x} and size {}, expected {:#x} and {}", header->type,
                    header->size_bytes, mgs::LogHeader::magic, mgs::log_block_bytes));
  }
  co_return header;
}

void LogReader::reset() {
  last_index_ = 0;
  log_ = ConfigLog();
}

std::unexpected<Error> LogReader::fail_as_corrupt(std::string_view reason) const {
  return fail(Errc::protocol, std::format("configuration log {} is corrupt: {}", name_, reason));
}

}  // namespace ulnet::lustre
