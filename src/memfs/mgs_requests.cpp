// The requests of the MGS, other than those for locks.
#include "memfs/requests.hpp"

namespace ulnet::memfs {
namespace {

using lustre::mgs::LogCursor;

Result<const LogFile*> find_log(const Request& request, const LogCursor& cursor) {
  const LogFile* const log = request.cluster.configuration.find_log(cursor.object[0]);
  if (log == nullptr) return fs::fail_with_errno(ENOENT);
  return log;
}

}  // namespace

Task<Result<void>> handle_open_log(Request& request) {
  const auto open = request.decode<lustre::mgs::OpenLog>();
  if (!open) co_return fail(open.error());
  const std::uint64_t id = request.cluster.configuration.find_log_id(open->name);
  if (id == 0) co_return fs::fail_with_errno(ENOENT);
  constexpr std::uint64_t log_sequence = 10;  // FID_SEQ_LLOG_NAME
  co_return request.reply(LogCursor{.object = {id, log_sequence}});
}

Task<Result<void>> handle_read_log_header(Request& request) {
  const auto cursor = request.decode<LogCursor>();
  if (!cursor) co_return fail(cursor.error());
  co_return find_log(request, *cursor).and_then([&](const LogFile* log) {
    return request.reply(log->get_header());
  });
}

Task<Result<void>> handle_read_log_block(Request& request) {
  const auto cursor = request.decode<LogCursor>();
  if (!cursor) co_return fail(cursor.error());
  co_return find_log(request, *cursor).and_then([&](const LogFile* log) {
    const lustre::mgs::LogBlock block = log->read_block(*cursor);
    return request.reply(block, block.records.empty() ? -EBADR : 0);
  });
}

Task<Result<void>> handle_read_nid_table(Request& request) {
  const auto query = request.decode<lustre::mgs::NidTableRequest>();
  if (!query) co_return fail(query.error());
  const lustre::mgs::NidTableRequest usual;
  if (query->type != usual.type || query->unit_bits != usual.unit_bits) {
    co_return fs::fail_with_errno(EINVAL);
  }
  if (text_of(query->name) != request.cluster.options.name + "-cliir") {
    co_return fs::fail_with_errno(ENOENT);
  }
  lustre::Bytes table;
  const auto reply = request.cluster.configuration.read_nid_table(*query, table);
  if (auto pushed = co_await request.push({.contiguous = table}); !pushed) co_return pushed;
  co_return request.reply(reply);
}

}  // namespace ulnet::memfs
