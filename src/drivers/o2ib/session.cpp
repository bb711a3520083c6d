// Submission, completion and timeouts of a session's messages.
#include "drivers/o2ib/session.hpp"

#include <algorithm>
#include <cerrno>
#include <format>
#include <utility>

#include "base/text.hpp"
#include "runtime/descriptor.hpp"

namespace ulnet::o2ib {
namespace {

Error make_transfer_error(const Transfer& transfer) {
  const bool is_sink = transfer.incoming != nullptr;
  if (transfer.error_number == ECANCELED && !is_sink) {
    return {.code = Errc::cancelled,
            .message = "the source buffer was revoked during the RDMA write"};
  }
  if (transfer.error_number == ENODATA) {
    return {.code = Errc::remote, .message = "the GET matched no region"};
  }
  if (transfer.error_number == ERANGE) {
    return {.code = Errc::protocol,
            .message = std::format("the peer reported an RDMA write of {} bytes, expected {}",
                                   transfer.written_bytes, transfer.size)};
  }
  return {.code = Errc::remote,
          .message =
              "the peer aborted the transfer: " + runtime::describe_errno(transfer.error_number)};
}

const char* describe_wait(Transfer::WaitState wait_state) {
  switch (wait_state) {
    case Transfer::WaitState::put_ack:
      return "the peer sent no PUT_ACK";
    case Transfer::WaitState::put_done:
      return "the peer sent no PUT_DONE";
    case Transfer::WaitState::get_done:
      return "the peer sent no GET_DONE";
    default:
      return "a transfer waited for the RDMA device or lockable memory";
  }
}

}  // namespace

Session::Session(Owner& owner, Channel& channel, const ConnectionSetup& setup)
    : owner_(owner),
      channel_(channel),
      credits_(setup.parameters.queue_depth),
      tx_message_{.source = setup.local, .destination = setup.peer},
      last_sent_(owner.now()) {}

void Session::send(fabric::OutgoingMessage& message) {
  if (Transfer* const get = transfers_.find(message.token, WaitState::local_reply)) {
    queue_get_reply(*get, message);
  } else {
    if (send_queue_.empty()) last_queue_progress_ = owner_.now();
    message.blocked_reason.store("the message was waiting for an o2ib send credit from the peer",
                                 std::memory_order_relaxed);
    send_queue_.push_back(message);
  }
  owner_.schedule_flush();
}

bool Session::has_pending_get(std::uint64_t token) {
  return transfers_.find(token, WaitState::local_reply) != nullptr;
}

void Session::queue_get_reply(Transfer& transfer, fabric::OutgoingMessage& reply) {
  transfer.wait_state = WaitState::none;
  transfer.last_progress = owner_.now();
  if (!begin_send(reply, nullptr)) {
    queue_empty_response(transfer, Type::get_done, ENODATA);
    owner_.on_send_skipped(reply);
    return;
  }
  transfer.outgoing = &reply;
  // A kernel panics if GET_DONE reports more bytes than its sink holds.
  transfer.size = std::min<std::size_t>(transfer.size, reply.header.payload_bytes);
  pending_writes_.push_back(transfer);
}

void Session::send_noop() {
  noop_requested_ = true;
  owner_.schedule_flush();
}

void Session::finish_after(WorkRequestId wr_id, Transfer& transfer) {
  transfer.unlink();
  transfer.wr_id = wr_id;
  if (wr_id == 0) {
    finish_transfer(transfer);
  } else {
    pending_completions_.push_back(transfer);
  }
}

void Session::finish_completed_transfers() {
  while (!pending_completions_.empty() &&
         pending_completions_.front().wr_id <= channel_.get_completed_id()) {
    finish_transfer(pending_completions_.front());
  }
}

void Session::finish_transfer(Transfer& transfer) {
  if (transfer.error_number == 0) {
    finish_transfer(transfer, nullptr);
  } else {
    const Error error = make_transfer_error(transfer);
    finish_transfer(transfer, &error);
  }
}

void Session::finish_transfer(Transfer& transfer, const Error* error) {
  fabric::OutgoingMessage* const outgoing = transfer.outgoing;
  fabric::IncomingMessage* const incoming = transfer.incoming;
  if (transfer.buffer != nullptr) transfer.buffer->unmap(error == nullptr);
  transfers_.release(transfer);
  if (outgoing != nullptr) owner_.on_send_complete(*outgoing, error);
  if (incoming != nullptr) incoming->on_received(error);
}

Result<void> Session::check_timeouts(Duration timeout, Duration keepalive) {
  const Instant now = owner_.now();
  const char* timeout_reason = nullptr;
  const char* remedy = "";
  if (!send_queue_.empty() && now - last_queue_progress_ >= timeout) {
    timeout_reason = "the peer returned no send credit";
    if (credit_probe_.is_needed()) {
      remedy =
          "; if the peer runs Lustre 2.12.2 or older, set o2ib.queue_depth to its peer_credits";
    }
  }
  transfers_.for_each([&](const Transfer& transfer) {
    if (transfer.wait_state != WaitState::local_reply && now - transfer.last_progress >= timeout) {
      timeout_reason = describe_wait(transfer.wait_state);
    }
  });
  if (timeout_reason != nullptr) {
    return fail(Errc::timed_out, std::format("{} for {:.3g} s (o2ib.timeout){}", timeout_reason,
                                             base::to_seconds(timeout), remedy));
  }
  if (now - last_sent_ >= keepalive) send_noop();
  return {};
}

void Session::fail_all(const Error& error) {
  while (Request* request = base::pop(delayed_requests_)) {
    fabric::IncomingMessage* const delayed_message = request->delayed_message;
    requests_.recycle(*request);
    delayed_message->on_received(&error);
  }
  // The peer has reported these sinks as complete, and the halted channel accepts no more writes.
  while (!pending_invalidations_.empty()) finish_transfer(pending_invalidations_.front());
  transfers_.for_each([&](Transfer& transfer) {
    const bool is_complete =
        transfer.incoming != nullptr && transfer.wr_id != 0 && transfer.error_number == 0;
    finish_transfer(transfer, is_complete ? nullptr : &error);
  });
  while (fabric::OutgoingMessage* message = base::pop(send_queue_)) {
    owner_.on_send_complete(*message, &error);
  }
}

}  // namespace ulnet::o2ib
