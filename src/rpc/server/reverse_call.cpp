#include "rpc/server/reverse_call.hpp"

#include <algorithm>
#include <array>
#include <format>
#include <optional>
#include <tuple>
#include <utility>

namespace ulnet::rpc {
namespace {

constexpr Seconds callback_resend_interval{2};
/// Fits an early reply, and a final reply with the attributes of an object.
constexpr std::size_t callback_reply_bytes = 1024;

}  // namespace

Task<Result<std::int32_t>> call_client(Worker& worker, boost::intrusive_ptr<Export> client,
                                       ReverseCall call) {
  std::stop_source finished;
  const std::stop_token finished_token = finished.get_token();
  const std::stop_callback on_stop(call.stop, [&finished] { finished.request_stop(); });

  std::array<std::byte, callback_reply_bytes> reply_memory{};
  std::optional<std::int32_t> status;
  const auto on_reply = [&](const Event& event) {
    const Bytes bytes = Bytes(reply_memory).subspan(event.offset, event.size_bytes);
    const bool is_early_reply = event.offset == 0;
    Message reply;
    if (event.error != nullptr || is_early_reply || reply.parse(bytes) != nullptr) return;
    status = reply.body.status;
    finished.request_stop();
  };
  const Result<Region> region = worker.expose(
      reply_memory, {.portal = call.method.reply_portal, .match_bits = call.xid, .truncate = true},
      on_reply);
  if (!region) co_return fail(region.error());

  for (std::uint32_t flags = 0; !finished.stop_requested() && worker.now() < call.deadline;
       flags = Body::resent) {
    const Instant resend_time = std::min(worker.now() + callback_resend_interval, call.deadline);
    call.message.write_headers({.flavor = std::uint32_t{call.role} << 24U,
                                .max_reply_bytes = callback_reply_bytes - empty_message_bytes,
                                .flags = Header::adaptive_timeout_flags},
                               {.handle = client->cookie,
                                .version = encode_version(call.method.version),
                                .opcode = call.method.opcode,
                                .flags = flags,
                                .connection_count = client->connection_count,
                                .timeout_seconds = early_reply_extension.count()});
    const Remote remote{.peer = client->last_origin.peer,
                        .portal = call.method.portal,
                        .match_bits = call.xid,
                        .source = client->last_origin.local_nid,
                        .urgent = true};
    // If the PUT fails, the client may yet reconnect.
    std::ignore = co_await worker.put(remote, call.message.get_bytes(),
                                      {.timeout = callback_resend_interval});
    if (finished.stop_requested()) break;
    const Result<void> slept =
        co_await worker.sleep(std::max(resend_time - worker.now(), Duration{}), &finished_token);
    if (!slept && slept.error().code == Errc::stopped) co_return fail(slept.error());
  }

  if (status) co_return *status;
  co_return fail(finished.stop_requested() ? Errc::cancelled : Errc::timed_out,
                 std::format("the client did not reply to opcode {}", call.method.opcode),
                 client->last_origin.peer.nid);
}

}  // namespace ulnet::rpc
