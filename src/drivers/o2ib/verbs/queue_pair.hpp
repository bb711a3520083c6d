// One connection's queue pair, completion queue and message buffers.
//
// Work requests are staged, and post() submits them all in one call. Messages are built in a ring,
// so one completion frees all earlier messages and few work requests are signalled. The object
// belongs to its worker, except that any thread that revokes a buffer may call
// wait_for_completion() and wait_for_done_message().
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <span>
#include <vector>

#include "base/pool.hpp"
#include "drivers/o2ib/channel.hpp"
#include "drivers/o2ib/verbs/device_mapped_buffer.hpp"
#include "drivers/o2ib/verbs/domain.hpp"
#include "fabric/driver.hpp"

namespace ulnet::o2ib {

class QueuePair final : public Channel {
 public:
  /// Creates a queue pair and posts its receives. `id` must outlive it. Errc::busy means
  /// insufficient lockable memory.
  static Result<std::unique_ptr<QueuePair>> create(rdma_cm_id& id, std::shared_ptr<Domain> domain,
                                                   std::size_t queue_depth,
                                                   Domain::CompletionHandler& handler,
                                                   fabric::DeviceCounters& counters);
  /// Returns the largest queue depth that a device with `capabilities` supports.
  static std::size_t get_max_queue_depth(const Capabilities& capabilities);
  /// Returns the number of bytes that one queue pair locks for its buffers.
  static std::size_t get_buffer_bytes(const Capabilities& capabilities, std::size_t queue_depth);

  std::byte* reserve(std::size_t size) override;
  void send(std::size_t size) override;
  WorkRequestId request_completion() override;
  [[nodiscard]] WorkRequestId get_completed_id() const override { return completed_id_; }
  MappedBuffer& map_buffer(portals::TransferBuffer& transfer_buffer) override {
    return mapped_buffers_.make(*this, transfer_buffer);
  }

  /// Posts the staged work requests, after reposting the receive buffers whose credits they return.
  void post();
  /// Returns true if all queued work requests have completed.
  [[nodiscard]] bool is_drained() const { return completed_id_ == issued_id_; }
  /// Returns true if the last queued work request is signalled.
  [[nodiscard]] bool is_last_signalled() const { return signalled_id_ == issued_id_; }

  /// Returns a batch of completions, valid until the next call.
  std::span<const ibv_wc> poll();
  /// If `completion` is a successful receive, calls `reader` with the message bytes.
  template <class Reader>
  void read_message(const ibv_wc& completion, Reader reader) {
    if (!is_successful_receive(completion)) return;
    reader(get_message_bytes(completion));
    ++used_receive_count_;
  }
  /// Arms the completion queue, so that the next completion calls the CompletionHandler.
  void request_notification();

  /// Moves the queue pair to the error state, permanently.
  void halt();
  /// Both wait for up to `completion_timeout`, and then halt the queue pair for a revocation.
  void wait_for_completion(WorkRequestId wr_id);
  void wait_for_done_message(std::uint64_t cookie, WorkRequestId bind_id);
  [[nodiscard]] bool is_halted() const { return halted_; }
  [[nodiscard]] bool is_halted_for_revocation() const { return halted_for_revocation_; }
  /// Returns the errno of a failed verbs call, or 0. Such a failure halts the queue pair.
  [[nodiscard]] int get_device_errno() const { return device_errno_; }

 private:
  friend class DeviceMappedBuffer;
  /// Set in the `wr_id` of each receive. The `wr_id` of a send is its WorkRequestId.
  static constexpr std::uint64_t receive_flag = std::uint64_t{1} << 63U;

  QueuePair(std::shared_ptr<Domain> domain, std::size_t queue_depth,
            fabric::DeviceCounters& counters);
  Result<void> initialize(rdma_cm_id& id, Domain::CompletionHandler& handler);

  // For DeviceMappedBuffer. Each work request requires has_free_entries().

  [[nodiscard]] bool has_free_entries(std::size_t count = 1) const {
    return issued_id_ - completed_id_ + count <= send_entries_.size();
  }
  /// Both return the number of bytes queued.
  std::size_t write(std::span<const std::byte> bytes, const ibv_mr& region,
                    RemoteAddress destination);
  std::size_t write_copy(std::span<const std::byte> bytes, RemoteAddress destination);
  void bind_window(ibv_mw& window, std::uint32_t key, ibv_mr& region, std::span<std::byte> bytes);
  void invalidate_key(std::uint32_t key);

  ibv_send_wr& stage_request(ibv_wr_opcode opcode);
  ibv_send_wr& stage_request(ibv_wr_opcode opcode, std::span<const std::byte> bytes,
                             std::uint32_t key);
  std::byte* reserve_ring(std::size_t size);
  [[nodiscard]] std::byte* get_receive_buffer(std::size_t index) const;
  static bool is_successful_receive(const ibv_wc& completion) {
    return completion.status == IBV_WC_SUCCESS && (completion.wr_id & receive_flag) != 0;
  }
  [[nodiscard]] std::span<const std::byte> get_message_bytes(const ibv_wc& completion) const {
    return {get_receive_buffer(completion.wr_id & ~receive_flag), completion.byte_len};
  }
  void repost_receives();
  void check_result(int error_number);
  /// `is_finished` is called with `mutex_` locked.
  void poll_until_or_halt(const std::function<bool()>& is_finished);
  [[nodiscard]] bool is_done_message(const ibv_wc& completion, std::uint64_t cookie) const;
  void halt_locked();
  std::size_t poll_locked(std::span<ibv_wc> completions);

  std::shared_ptr<Domain> domain_;
  fabric::DeviceCounters& counters_;
  std::pmr::monotonic_buffer_resource pages_;
  std::byte* memory_ = nullptr;
  Registration memory_registration_;
  Domain::CompletionQueue completion_queue_;
  /// Destroys the queue pair, not the ID. Null until the queue pair exists.
  Handle<rdma_cm_id, rdma_destroy_qp> id_;
  std::vector<Window> free_windows_;
  base::Pool<DeviceMappedBuffer> mapped_buffers_{64};
  std::size_t inline_bytes_ = 0;
  std::size_t max_write_bytes_ = 0;

  /// One per receive buffer. They complete in order, and are reposted in order.
  std::vector<ibv_recv_wr> receives_;
  std::vector<ibv_sge> receive_sges_;
  std::size_t repost_index_ = 0;
  std::size_t used_receive_count_ = 0;

  /// One per send queue entry, indexed by WorkRequestId modulo the queue size.
  struct SendEntry {
    ibv_send_wr request;
    ibv_sge sge;
    /// The value of `ring_head_` when this entry was staged.
    std::uint64_t ring_head;
  };
  SendEntry& get_send_entry(WorkRequestId wr_id) {
    return send_entries_[wr_id & (send_entries_.size() - 1)];
  }
  std::vector<SendEntry> send_entries_;
  WorkRequestId issued_id_ = 0;
  WorkRequestId posted_id_ = 0;
  WorkRequestId signalled_id_ = 0;
  WorkRequestId completed_id_ = 0;
  std::uint64_t ring_head_ = 0;
  std::uint64_t ring_tail_ = 0;
  std::uint64_t ring_signalled_ = 0;

  /// Guards verbs calls and the members below.
  std::mutex mutex_;
  std::atomic<bool> halted_{false};
  std::atomic<bool> halted_for_revocation_{false};
  std::atomic<int> device_errno_{0};
  WorkRequestId polled_id_ = 0;
  /// The last result of poll(), which the worker reads without the lock.
  std::array<ibv_wc, 64> batch_{};
  std::size_t batch_size_ = 0;
  /// Completions that poll_until_or_halt() polled, for poll() to return.
  std::vector<ibv_wc> early_completions_;
};

}  // namespace ulnet::o2ib
