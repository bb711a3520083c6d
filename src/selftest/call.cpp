#include "selftest/call.hpp"

#include <atomic>
#include <chrono>
#include <format>
#include <system_error>
#include <utility>

#include "base/check.hpp"
#include "base/text.hpp"

namespace ulnet::selftest {
namespace {

constexpr unsigned call_id_bits = 24;

/// Returns the first ID of a new Call's range. Ranges are seeded from the clock, so that a reply to
/// an earlier process with the same NID matches no buffer.
std::uint64_t allocate_id_range() {
  static std::atomic<std::uint64_t> next_range{static_cast<std::uint64_t>(
      std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1))};
  return next_range++ << call_id_bits;
}

/// Every reply body starts with its status, and zero is independent of byte order.
bool is_success_reply(const Message& reply) {
  Header header;
  Status status{};
  unpack(unpack(reply.data(), header, std::endian::native), status, std::endian::native);
  return status == Status::ok;
}

}  // namespace

Call::Call(Worker& worker, Duration timeout, std::stop_token abort_token, const Nid& pinned_source)
    : worker_(worker),
      timeout_(timeout),
      abort_token_(std::move(abort_token)),
      pinned_source_(pinned_source),
      first_id_(allocate_id_range()),
      deadline_timer_(worker, [this] { on_deadline(); }),
      on_abort_(abort_token_, AbortCallback{this}) {}

void Call::AbortCallback::operator()() const {
  if (call->deadline_timer_.running()) call->deadline_timer_.start({});
}

std::uint64_t Call::allocate_id() { return first_id_ + ((id_offset_ += 2) % (1U << call_id_bits)); }

void Call::start(const ProcessId& peer, ServiceId service, std::uint64_t id, const Bulk& bulk) {
  base::debug_check(!is_sending_ && !reply_region_ && !bulk_region_,
                    "a Call has one RPC in flight at a time");
  peer_ = peer.nid;
  error_.reset();
  // These exposures are valid for all arguments, so value() cannot throw.
  Exposure exposure{.portal = reply_portal, .match_bits = id, .from = peer, .threshold = 1};
  reply_region_ =
      worker_.expose(reply_, exposure, [this](const Event& event) { on_reply_received(event); })
          .value();

  bulk_bytes_ = bulk.source.size() + bulk.sink.size();
  if (bulk_bytes_ > 0) {
    const auto on_bulk_event = [this](const Event& event) { on_bulk_transferred(event); };
    ++exposure.match_bits;
    bulk_region_ =
        (bulk.sink.empty() ? worker_.expose_read_only(bulk.source, exposure, on_bulk_event)
                           : worker_.expose(bulk.sink, exposure, on_bulk_event))
            .value();
  }

  is_sending_ = true;
  deadline_timer_.start(timeout_);
  const Portal portal = get_request_portal(service);
  worker_.put({.peer = peer,
               .portal = portal,
               .match_bits = std::to_underlying(service),
               .source = pinned_source_,
               .urgent = portal == framework_portal,
               .pinned = !pinned_source_.is_any()},
              request_, {.timeout = timeout_, .stop = &abort_token_},
              [this](Result<Transferred> result) { on_request_sent(std::move(result)); });
}

void Call::on_request_sent(Result<Transferred> result) {
  is_sending_ = false;
  if (result) return finish_if_done();
  fail_call(std::move(result.error()));
}

void Call::on_reply_received(const Event& event) {
  if (event.error != nullptr) return fail_call(*event.error);
  if (event.size_bytes != message_bytes) return fail_call(make_malformed_reply_error());
  reply_region_.unlink();
  if (bulk_region_ && !is_success_reply(reply_)) bulk_region_.unlink();
  finish_if_done();
}

void Call::on_bulk_transferred(const Event& event) {
  if (event.error != nullptr) return fail_call(*event.error);
  if (event.size_bytes != bulk_bytes_) {
    return fail_call({.code = Errc::protocol,
                      .message = std::format("bulk transfer moved {} bytes, expected {}",
                                             event.size_bytes, bulk_bytes_),
                      .peer = peer_});
  }
  bulk_region_.unlink();
  finish_if_done();
}

void Call::on_deadline() {
  if (abort_token_.stop_requested()) {
    return fail_call({.code = Errc::cancelled, .message = "cancelled"});
  }
  fail_call(
      {.code = Errc::timed_out,
       .message = std::format("selftest RPC timed out after {:.3g} s", base::to_seconds(timeout_)),
       .peer = peer_,
       .may_have_arrived = true});
}

/// A request that is still being sent fails at the same deadline. Its more specific error then
/// replaces `error`.
void Call::fail_call(Error error) {
  error_ = std::move(error);
  reply_region_.unlink();
  bulk_region_.unlink();
  finish_if_done();
}

void Call::finish_if_done() {
  if (is_sending_ || reply_region_ || bulk_region_) return;
  deadline_timer_.cancel();
  continuation_.resume();
}

Error Call::make_malformed_reply_error() const {
  return {.code = Errc::protocol,
          .message = "selftest reply has an invalid length, magic or message type",
          .peer = peer_};
}

std::string to_string(Status status) {
  if (status == Status::corrupt) return "bulk data failed the check on the server";
  if (status == Status::no_memory) return "insufficient memory for the test";
  if (status == Status::no_rail) return "no rail connects the two NIDs";
  return std::generic_category().message(static_cast<int>(status));
}

}  // namespace ulnet::selftest
