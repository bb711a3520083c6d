#include "drivers/o2ib/verbs/queue_pair.hpp"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <format>
#include <thread>
#include <utility>

namespace ulnet::o2ib {
namespace {

constexpr std::size_t ring_bytes = std::size_t{128} << 10U;
/// One work request is signalled in each quarter of the ring, so a full ring always has a
/// completion pending.
constexpr std::size_t max_copy_bytes = ring_bytes / 4;
constexpr std::size_t ring_alignment = 64;
constexpr std::size_t max_send_entries = 256;
/// Receive buffers beyond the protocol's requirement, so that used ones can be reposted in batches.
constexpr std::size_t extra_receive_count = 14;
/// Verbs has no query for the inline data limit: a device rejects or lowers an excessive value.
constexpr std::array<std::uint32_t, 4> inline_sizes{220, 96, 64, 0};
/// Long enough for an acknowledgement in flight, or for writes queued on either side's adapter.
constexpr Duration completion_timeout = std::chrono::milliseconds(20);

/// iWARP has no RNR retry, so it also needs one receive buffer per credit for NOOPs.
std::size_t get_receives_per_credit(const Capabilities& capabilities) {
  return capabilities.is_iwarp ? 3 : 2;
}

std::size_t get_receive_count(const Capabilities& capabilities, std::size_t queue_depth) {
  return (get_receives_per_credit(capabilities) * queue_depth) + 2 + extra_receive_count;
}

std::uint64_t to_rdma_address(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

/// Builds the failure for the current errno. An adapter locks the memory of its queues as well as
/// the message buffers, so ENOMEM becomes Errc::busy: a retry may succeed.
std::unexpected<Error> make_memlock_failure(std::string_view operation) {
  const int error_number = errno;
  if (error_number == ENOMEM) RegistrationCache::evict_unused_globally();
  return fail(error_number == ENOMEM ? Errc::busy : Errc::system,
              make_memlock_error(operation, error_number).message);
}

}  // namespace

// Initialization.

std::size_t QueuePair::get_max_queue_depth(const Capabilities& capabilities) {
  const std::size_t fixed_count =
      std::min(capabilities.max_queue_entries, get_receive_count(capabilities, 0));
  return (capabilities.max_queue_entries - fixed_count) / get_receives_per_credit(capabilities);
}

std::size_t QueuePair::get_buffer_bytes(const Capabilities& capabilities, std::size_t queue_depth) {
  return ring_bytes + (get_receive_count(capabilities, queue_depth) * max_message_bytes);
}

QueuePair::QueuePair(std::shared_ptr<Domain> domain, std::size_t queue_depth,
                     fabric::DeviceCounters& counters)
    : domain_(std::move(domain)),
      counters_(counters),
      receives_(get_receive_count(domain_->capabilities, queue_depth)),
      receive_sges_(receives_.size()),
      used_receive_count_(receives_.size()),
      send_entries_(
          std::bit_floor(std::min(max_send_entries, domain_->capabilities.max_queue_entries))) {}

Result<std::unique_ptr<QueuePair>> QueuePair::create(rdma_cm_id& id, std::shared_ptr<Domain> domain,
                                                     std::size_t queue_depth,
                                                     Domain::CompletionHandler& handler,
                                                     fabric::DeviceCounters& counters) {
  if (const std::size_t max_depth = get_max_queue_depth(domain->capabilities);
      queue_depth > max_depth) {
    return fail(Errc::system, std::format("queue depth {} exceeds the RDMA device's limit of {}",
                                          queue_depth, max_depth));
  }
  std::unique_ptr<QueuePair> queue_pair(new QueuePair(std::move(domain), queue_depth, counters));
  return queue_pair->initialize(id, handler).transform([&queue_pair] {
    return std::move(queue_pair);
  });
}

Result<void> QueuePair::initialize(rdma_cm_id& id, Domain::CompletionHandler& handler) {
  // Allocates whole pages, because on old kernels a child process inherits no registered page.
  const auto page_size = static_cast<std::size_t>(getpagesize());
  const std::size_t size = ring_bytes + (receives_.size() * max_message_bytes);
  memory_ = static_cast<std::byte*>(pages_.allocate(round_up(size, page_size), page_size));
  memory_registration_ = domain_->get_registration_cache().register_memory(
      {memory_, size}, IBV_ACCESS_LOCAL_WRITE, counters_.registrations);
  if (!memory_registration_) {
    return make_memlock_failure("register the message buffers of an RDMA connection");
  }

  ibv_port_attr port{};
  if (const int error_number = ibv_query_port(id.verbs, id.port_num, &port)) {
    return fail(make_rdma_error("query the RDMA port", error_number));
  }
  max_write_bytes_ = port.max_msg_sz != 0 ? port.max_msg_sz : max_payload_bytes;
  // When the queue pair enters the error state, all of its work requests complete at once.
  completion_queue_ =
      domain_->create_completion_queue(send_entries_.size() + receives_.size(), handler);
  if (!completion_queue_) return make_memlock_failure("create an RDMA completion queue");

  for (const std::uint32_t inline_size : inline_sizes) {
    ibv_qp_init_attr attributes{
        .send_cq = completion_queue_.get(),
        .recv_cq = completion_queue_.get(),
        .cap = {.max_send_wr = static_cast<std::uint32_t>(send_entries_.size()),
                .max_recv_wr = static_cast<std::uint32_t>(receives_.size()),
                .max_send_sge = 1,
                .max_recv_sge = 1,
                .max_inline_data = inline_size},
        .qp_type = IBV_QPT_RC};
    if (rdma_create_qp(&id, &domain_->get_protection_domain(), &attributes) != 0) continue;
    id_.reset(&id);
    inline_bytes_ = std::min(inline_size, attributes.cap.max_inline_data);
    break;
  }
  if (!id_) return make_memlock_failure("create an RDMA queue pair");

  for (std::size_t index = 0; index < receives_.size(); ++index) {
    receive_sges_[index] = {.addr = to_rdma_address(get_receive_buffer(index)),
                            .length = max_message_bytes,
                            .lkey = memory_registration_->lkey};
    receives_[index] = {
        .wr_id = receive_flag | index, .sg_list = &receive_sges_[index], .num_sge = 1};
  }
  post();
  if (device_errno_ != 0) return fail(make_rdma_error("post RDMA receives", device_errno_));
  return {};
}

// Staging.

ibv_send_wr& QueuePair::stage_request(ibv_wr_opcode opcode) {
  if (issued_id_ > posted_id_) {
    get_send_entry(issued_id_).request.next = &get_send_entry(issued_id_ + 1).request;
  }
  SendEntry& next = get_send_entry(++issued_id_);
  next.request = {.wr_id = issued_id_, .opcode = opcode};
  next.ring_head = ring_head_;
  if (issued_id_ - signalled_id_ >= send_entries_.size() / 4 ||
      ring_head_ - ring_signalled_ >= max_copy_bytes) {
    request_completion();
  }
  return next.request;
}

ibv_send_wr& QueuePair::stage_request(ibv_wr_opcode opcode, std::span<const std::byte> bytes,
                                      std::uint32_t key) {
  ibv_send_wr& request = stage_request(opcode);
  request.sg_list = &get_send_entry(issued_id_).sge;
  request.num_sge = 1;
  *request.sg_list = {.addr = to_rdma_address(bytes.data()),
                      .length = static_cast<std::uint32_t>(bytes.size()),
                      .lkey = key};
  return request;
}

WorkRequestId QueuePair::request_completion() {
  if (signalled_id_ != issued_id_) {
    get_send_entry(issued_id_).request.send_flags |= IBV_SEND_SIGNALED;
    signalled_id_ = issued_id_;
    ring_signalled_ = ring_head_;
    counters_.signalled_sends.add();
  }
  return issued_id_;
}

/// Wraps to the start of the ring if fewer than `size` bytes remain before its end.
std::byte* QueuePair::reserve_ring(std::size_t size) {
  const std::size_t bytes_to_end = ring_bytes - (ring_head_ % ring_bytes);
  const std::uint64_t start = ring_head_ + (size > bytes_to_end ? bytes_to_end : 0);
  if (start + size - ring_tail_ > ring_bytes) return nullptr;
  ring_head_ = start;
  return memory_ + (start % ring_bytes);
}

// The second entry is for a window bind.
std::byte* QueuePair::reserve(std::size_t size) {
  return has_free_entries(2) ? reserve_ring(size) : nullptr;
}

void QueuePair::send(std::size_t size) {
  const std::span bytes(memory_ + (ring_head_ % ring_bytes), size);
  ring_head_ += round_up(size, ring_alignment);
  ibv_send_wr& request = stage_request(IBV_WR_SEND, bytes, memory_registration_->lkey);
  if (size <= inline_bytes_) request.send_flags |= IBV_SEND_INLINE;
}

std::size_t QueuePair::write(std::span<const std::byte> bytes, const ibv_mr& region,
                             RemoteAddress destination) {
  std::size_t total_queued = 0;
  while (total_queued < bytes.size() && has_free_entries()) {
    const auto chunk =
        bytes.subspan(total_queued, std::min(bytes.size() - total_queued, max_write_bytes_));
    stage_request(IBV_WR_RDMA_WRITE, chunk, region.lkey).wr.rdma = {
        destination.address + total_queued, destination.key};
    total_queued += chunk.size();
  }
  return total_queued;
}

std::size_t QueuePair::write_copy(std::span<const std::byte> bytes, RemoteAddress destination) {
  std::size_t total_queued = 0;
  while (total_queued < bytes.size() && has_free_entries()) {
    const std::size_t size =
        std::min({bytes.size() - total_queued, max_copy_bytes, max_write_bytes_});
    std::byte* const copy = reserve_ring(size);
    if (copy == nullptr) break;
    std::memcpy(copy, &bytes[total_queued], size);
    ring_head_ += round_up(size, ring_alignment);
    total_queued += write({copy, size}, *memory_registration_,
                          {.key = destination.key, .address = destination.address + total_queued});
  }
  return total_queued;
}

void QueuePair::bind_window(ibv_mw& window, std::uint32_t key, ibv_mr& region,
                            std::span<std::byte> bytes) {
  stage_request(IBV_WR_BIND_MW).bind_mw = {
      .mw = &window,
      .rkey = key,
      .bind_info = {.mr = &region,
                    .addr = to_rdma_address(bytes.data()),
                    .length = bytes.size(),
                    .mw_access_flags = IBV_ACCESS_REMOTE_WRITE}};
}

void QueuePair::invalidate_key(std::uint32_t key) {
  stage_request(IBV_WR_LOCAL_INV).invalidate_rkey = key;
}

// Verbs calls.

void QueuePair::post() {
  if (issued_id_ == posted_id_ && used_receive_count_ <= extra_receive_count) return;
  const std::lock_guard lock(mutex_);
  if (used_receive_count_ > extra_receive_count && !halted_) repost_receives();
  // After a halt, a staged bind may refer to a destroyed window.
  if (issued_id_ > posted_id_ && !halted_) {
    ibv_send_wr* bad_request = nullptr;
    check_result(ibv_post_send(id_->qp, &get_send_entry(posted_id_ + 1).request, &bad_request));
    counters_.send_posts.add();
  }
  posted_id_ = issued_id_;
}

void QueuePair::repost_receives() {
  ibv_recv_wr* const first = &receives_[repost_index_];
  for (; used_receive_count_ > 0; --used_receive_count_) {
    ibv_recv_wr& receive = receives_[repost_index_];
    if (++repost_index_ == receives_.size()) repost_index_ = 0;
    receive.next = used_receive_count_ > 1 ? &receives_[repost_index_] : nullptr;
  }
  ibv_recv_wr* bad_request = nullptr;
  check_result(ibv_post_recv(id_->qp, first, &bad_request));
  counters_.receive_posts.add();
}

void QueuePair::request_notification() {
  const std::lock_guard lock(mutex_);
  check_result(ibv_req_notify_cq(completion_queue_.get(), 0));
}

void QueuePair::check_result(int error_number) {
  if (error_number == 0) return;
  device_errno_ = std::abs(error_number);
  halt_locked();
}

std::size_t QueuePair::poll_locked(std::span<ibv_wc> completions) {
  const int count = ibv_poll_cq(completion_queue_.get(), static_cast<int>(completions.size()),
                                completions.data());
  if (count < 0) check_result(EIO);
  const auto polled = completions.first(static_cast<std::size_t>(std::max(count, 0)));
  for (const ibv_wc& completion : polled) {
    if (completion.status != IBV_WC_SUCCESS) {
      halt_locked();
    } else if ((completion.wr_id & receive_flag) == 0) {
      polled_id_ = completion.wr_id;
    }
  }
  return polled.size();
}

std::span<const ibv_wc> QueuePair::poll() {
  const std::lock_guard lock(mutex_);
  std::size_t count = std::min(early_completions_.size(), batch_.size());
  if (count > 0) {
    std::copy_n(early_completions_.begin(), count, batch_.begin());
    early_completions_.erase(early_completions_.begin(),
                             early_completions_.begin() + static_cast<long>(count));
  } else {
    count = poll_locked(batch_);
  }
  if (completed_id_ != polled_id_) {
    completed_id_ = polled_id_;
    ring_tail_ = get_send_entry(completed_id_).ring_head;
  }
  batch_size_ = count;
  return std::span(batch_).first(count);
}

std::byte* QueuePair::get_receive_buffer(std::size_t index) const {
  return memory_ + ring_bytes + (index * max_message_bytes);
}

void QueuePair::halt() {
  const std::lock_guard lock(mutex_);
  halt_locked();
}

void QueuePair::halt_locked() {
  if (halted_.exchange(true)) return;
  // The posted receives now complete with flush errors, which wakes the worker.
  ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
  ibv_modify_qp(id_->qp, &attributes, IBV_QP_STATE);
}

// Revocation.

void QueuePair::wait_for_completion(WorkRequestId wr_id) {
  poll_until_or_halt([this, wr_id] { return polled_id_ >= wr_id; });
}

/// The message may be in the batch that the worker is processing. Older entries of that batch may
/// refer to reposted buffers, which is harmless because a cookie is never reused. A message
/// that precedes the post of `bind_id` is forged, and that work request still needs its window.
void QueuePair::wait_for_done_message(std::uint64_t cookie, WorkRequestId bind_id) {
  const auto is_match = [&](const ibv_wc& completion) {
    return is_done_message(completion, cookie);
  };
  poll_until_or_halt([&] {
    if (posted_id_ < bind_id) return false;
    return std::ranges::any_of(early_completions_, is_match) ||
           std::ranges::any_of(std::span(batch_).first(batch_size_), is_match);
  });
}

bool QueuePair::is_done_message(const ibv_wc& completion, std::uint64_t cookie) const {
  Message message;
  return is_successful_receive(completion) && decode(get_message_bytes(completion), message) &&
         (message.type == Type::put_done || message.type == Type::get_done) &&
         message.cookie == cookie;
}

void QueuePair::poll_until_or_halt(const std::function<bool()>& is_finished) {
  if (domain_->loop.is_current()) post();
  const Instant deadline = std::chrono::steady_clock::now() + completion_timeout;
  for (;; std::this_thread::yield()) {
    const bool is_expired = std::chrono::steady_clock::now() > deadline;
    const std::lock_guard lock(mutex_);
    for (ibv_wc completion{}; poll_locked({&completion, 1}) > 0;) {
      early_completions_.push_back(completion);
    }
    if (halted_ || is_finished()) return;
    if (is_expired) {
      halted_for_revocation_ = true;
      return halt_locked();
    }
  }
}

}  // namespace ulnet::o2ib
