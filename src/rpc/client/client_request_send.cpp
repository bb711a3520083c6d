// Starting an attempt of a ClientRequest.
#include <algorithm>
#include <cassert>
#include <format>
#include <utility>

#include "rpc/client/bulk_splitter.hpp"
#include "rpc/client/client_request.hpp"
#include "rpc/client/import.hpp"
#include "rpc/wire/call_limits.hpp"

namespace ulnet::rpc {

void ClientRequest::send(const ConnectionParameters& connection) {
  assert(worker_.is_current());
  assert(state_ == State::queued && !is_sending_ && !base::Hook<QueuedTag>::is_linked());
  if (type_ == RequestType::await_connection) {
    end_attempt(State::completing);
    return;
  }
  earlier_attempt_may_have_run_ = may_have_run();
  // Only the export that received the last attempt can tell whether that attempt ran.
  if (earlier_attempt_may_have_run_ && !method_.repeatable &&
      connection.handle != attempt_.connection.handle) {
    fail({.code = Errc::connection_lost,
          .message = std::format(
              "the service restarted or evicted the client, and opcode {} is not repeatable",
              method_.opcode)});
    return;
  }
  if (extension_ != nullptr) apply_extension();
  const bool has_new_xid = xid_ == 0;
  if (has_new_xid) xid_ = import_.queue.assign_xid(*this);
  set_destination(connection.nid);
  const Instant now = worker_.now();
  attempt_ = {.connection = connection, .send_time = now};
  attempt_.timeout = get_attempt_timeout();
  state_ = State::sent;
  has_slot_ = type_ == RequestType::call;
  if (has_slot_) import_.queue.acquire_slot(call_class_);

  auto result = expose_reply();
  if (result && method_.bulk != Bulk::none) {
    result = expose_bulk(has_new_xid ? xid_ : import_.queue.allocate_xid());
  }
  if (!result) {
    fail(std::move(result.error()));
    return;
  }
  write_headers();
  is_sending_ = true;
  // The request's own timer bounds an attempt; a shorter PUT timeout would only end it early.
  worker_.put(remote_, message.get_bytes(),
              {.header_data = encode_limits(), .timeout = max_timeout, .stop = &send_stop_token_},
              [this](const Result<Transferred>& put_result) { on_sent(put_result); });
  expiry_ = type_ != RequestType::control
                ? now + attempt_.timeout + import_.timeouts.get_network_latency()
                : Instant::max();
  timer_.start(std::min(expiry_, deadline_) - now);
}

/// Runs before each attempt. The tag precedes the XID, so that each use of a tag has a higher XID.
void ClientRequest::apply_extension() {
  if (const ReplayEntry* const replayed = get_replayed_entry()) {
    xid_ = replayed->xid;
    import_.queue.add_unreplied(*this);
    return;
  }
  if (extension_->slot != Slot::none && tag_ == 0) {
    tag_ = import_.queue.acquire_tag(extension_->slot);
  }
  if (extension_->entry && extension_->entry->is_rewritten) message = extension_->entry->message;
  if (extension_->must_finish) {
    ignores_stop_ = is_deadline_fixed_ = true;
    deadline_ = worker_.now() + max_timeout;
  }
}

const ReplayEntry* ClientRequest::get_replayed_entry() const {
  return (flags & Body::replay) != 0 ? extension_->entry.get() : nullptr;
}

Seconds ClientRequest::get_attempt_timeout() const {
  if (type_ == RequestType::control) {
    return std::max(to_whole_seconds(deadline_ - start_time_), Seconds{1});
  }
  if (!attempt_.connection.has_adaptive_timeouts) return ImportTimeouts::fixed_timeout;
  return import_.timeouts.get_request_timeout(method_.portal);
}

/// The file system client sends none, like a kernel client.
std::uint64_t ClientRequest::encode_limits() const {
  if (type_ != RequestType::call || extension_ != nullptr) return 0;
  return CallLimits{
      .bulk_bytes = bulk_.size(),
      .timeout = is_deadline_fixed_ ? std::optional(deadline_ - attempt_.send_time) : std::nullopt}
      .encode();
}

void ClientRequest::set_destination(const Nid& nid) {
  if (remote_.peer.nid != nid) remote_.peer = reply_exposure_.from = nid;
  remote_.match_bits = reply_exposure_.match_bits = xid_;
  remote_.portal = method_.portal;
  remote_.urgent = method_.urgent;
}

Result<void> ClientRequest::expose_reply() {
  auto region = worker_.expose(reply_buffers_, reply_exposure_,
                               [this](const Event& event) { on_reply(event); });
  if (!region) return ulnet::fail(std::move(region.error()));
  reply_region_ = std::move(*region);
  return {};
}

Result<void> ClientRequest::expose_bulk(std::uint64_t first_match_bits) {
  const bool is_incoming = method_.bulk == Bulk::to_client;
  const auto handler = [this](const Event& event) { on_bulk(event); };
  BulkSplitter splitter(bulk_, extension_ != nullptr ? extension_->bulk_page_offset : 0,
                        bulk_pieces_);
  for (std::size_t part = 0; part == 0 || splitter.has_next_part(); ++part) {
    last_bulk_match_bits_ = first_match_bits + part;
    const Exposure exposure{.portal = method_.bulk_portal,
                            .match_bits = last_bulk_match_bits_,
                            .from = attempt_.connection.nid,
                            .threshold = 1,
                            .truncate = true};
    const MutableBuffers memory = splitter.take_next_part();
    auto region = is_incoming ? worker_.expose(memory, exposure, handler)
                              : worker_.expose_read_only(memory, exposure, handler);
    if (!region) return ulnet::fail(std::move(region.error()));
    bulk_regions_.push_back(std::move(*region));
  }
  attempt_.pending_bulk_part_count = bulk_regions_.size();
  return {};
}

void ClientRequest::write_headers() {
  const ConnectionParameters& connection = attempt_.connection;
  const bool is_call = type_ == RequestType::call;
  Body body{.handle = connection.handle,
            .version = encode_version(method_.version),
            .opcode = method_.opcode,
            .last_xid = is_call ? import_.queue.get_last_xid() : 0,
            .tag = tag_,
            .flags = flags | (earlier_attempt_may_have_run_ ? Body::resent : 0),
            .op_flags = op_flags,
            .connection_count = connection.connection_count,
            .timeout_seconds = attempt_.timeout.count(),
            .service_seconds = is_call ? 0 : initial_estimate.count(),
            .bulk_match_bits = last_bulk_match_bits_};
  if (extension_ != nullptr) extend_body(body);
  message.write_headers(
      {.flavor = std::uint32_t{import_.options.protocol.role} << 24U,
       .max_reply_bytes = static_cast<std::uint32_t>(reply_memory_.size() - empty_message_bytes),
       .flags = connection.has_adaptive_timeouts ? Header::adaptive_timeout_flags : 0},
      body);
  if (extension_ != nullptr) message.write_job_id(extension_->job_id);
}

void ClientRequest::extend_body(Body& body) const {
  if (const auto& user = extension_->user) {
    body.flags |= Body::has_ids;
    body.uid = user->uid;
    body.gid = user->gid;
  }
  if (const ReplayEntry* const replayed = get_replayed_entry()) {
    body.tag = replayed->tag;
    body.transno = replayed->transno;
    body.pre_versions = replayed->pre_versions;
  }
}

}  // namespace ulnet::rpc
