#include "lustre/target/callback_service.hpp"

#include <cerrno>
#include <mutex>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "lustre/wire/lock.hpp"

namespace ulnet::lustre {
namespace {

/// A kernel client accepts 5 KiB.
constexpr base::RequestBufferPool::Options callback_buffer_options{
    .portal = ldlm::callback_request_portal,
    .buffer_count = 4,
    .buffer_bytes = std::size_t{64} << 10U,
    .max_request_bytes = std::size_t{8} << 10U};

struct CallbackTable {
  struct Recipient {
    Worker* worker;
    CallbackRegistration::Handler* handler;
  };

  std::mutex mutex;
  std::unordered_map<std::uint64_t, Recipient> recipients;
  std::unordered_map<const Worker*, std::weak_ptr<base::RequestBufferPool>> buffers;
};

/// Never destroyed, because a file system with static storage duration may outlive it.
CallbackTable& get_callback_table() {
  static auto* const table = new CallbackTable;  // NOLINT(*-avoid-non-const-global-variables)
  return *table;
}

/// Runs on `worker`. As in Lustre, a malformed request is dropped without a reply.
void dispatch_callback(Worker& worker, Remote reply_address, rpc::Bytes bytes) {
  rpc::Message request;
  if (request.parse(bytes) != nullptr || request.is_truncated ||
      request.body.type != rpc::MessageType::request) {
    return;
  }
  reply_address.offset = request.header.has_adaptive_timeouts() ? rpc::empty_message_bytes : 0;

  CallbackTable& table = get_callback_table();
  std::unique_lock lock(table.mutex);
  const auto entry = table.recipients.find(request.body.handle);
  CallbackRegistration::Handler* handler = nullptr;
  if (entry != table.recipients.end()) {
    // Under the lock, the registration exists, and so does its worker.
    if (Worker* const owner = entry->second.worker; owner != &worker) {
      owner->post([owner, reply_address, copy = std::vector(std::from_range, bytes)] {
        dispatch_callback(*owner, reply_address, copy);
      });
      return;
    }
    handler = entry->second.handler;
  }
  lock.unlock();

  IncomingCall call(worker, reply_address, request);
  if (handler != nullptr && *handler) {
    (*handler)(call);
  } else {
    call.reply(handler == nullptr ? -ENOTCONN : -EINVAL);
  }
}

std::shared_ptr<base::RequestBufferPool> post_callback_buffers(Worker& worker) {
  auto buffers = std::make_shared<base::RequestBufferPool>(
      worker, callback_buffer_options, [&worker](const Event& event, rpc::Bytes bytes) {
        if (event.error != nullptr) return;
        dispatch_callback(worker,
                          {.peer = {event.source, event.initiator.pid},
                           .portal = ldlm::callback_reply_portal,
                           .match_bits = event.match_bits,
                           .source = event.destination,
                           .urgent = true},
                          bytes);
      });
  // Fails only if the node is stopping.
  std::ignore = buffers->open();
  return buffers;
}

}  // namespace

CallbackRegistration::CallbackRegistration(Worker& worker, std::uint64_t cookie, Handler& handler)
    : cookie_(cookie) {
  CallbackTable& table = get_callback_table();
  const std::lock_guard lock(table.mutex);
  table.recipients.insert({cookie, {.worker = &worker, .handler = &handler}});
  std::erase_if(table.buffers, [](const auto& entry) { return entry.second.expired(); });
  auto& shared_buffers = table.buffers[&worker];
  buffers_ = shared_buffers.lock();
  if (!buffers_) shared_buffers = buffers_ = post_callback_buffers(worker);
}

CallbackRegistration::~CallbackRegistration() {
  CallbackTable& table = get_callback_table();
  const std::lock_guard lock(table.mutex);
  table.recipients.erase(cookie_);
}

/// If the PUT fails, the target resends its request.
void IncomingCall::send_reply(int status, const rpc::Contents& contents) {
  rpc::send_message(worker_, reply_address_,
                    {.type = rpc::MessageType::reply,
                     .version = request_.body.version,
                     .opcode = request_.body.opcode,
                     .status = status,
                     .timeout_seconds = 1},
                    contents);
}

}  // namespace ulnet::lustre
