// One PUT or GET that this node initiated.
//
// The initiating worker owns the operation, runs its timer and decides its result. The request may
// meanwhile be on the worker that owns the path, and the response on the worker that receives it.
// Finishing revokes the user's memory from both, so the completion runs without waiting for them;
// the object is recycled when its reference count reaches zero.
#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <ulnet/operations.hpp>

#include "base/stop_subscription.hpp"
#include "fabric/tx_message.hpp"
#include "runtime/loop.hpp"

namespace ulnet::fabric {

struct OperationTable;
/// The tag of the hook by which an Operation is listed in its request window.
struct InWindow;

class Operation : public base::Hook<>, public base::Hook<InWindow>, base::Immovable {
 public:
  /// The PUT or GET message.
  class Request final : public TxMessage {
   public:
    Request(WorkerContext& worker_context, Operation& operation)
        : TxMessage(worker_context), operation_(operation) {}

   private:
    void on_result(const Error* error) override { operation_.on_request_complete(error); }
    Operation& operation_;
  };

  /// The payload of the REPLY.
  class Response final : public IncomingMessage {
   public:
    explicit Response(Operation& operation) : operation_(operation) {}
    void on_received(const Error* error) override { operation_.on_response_received(error); }

   private:
    Operation& operation_;
  };

  /// Call only through `table.pool`.
  Operation(WorkerContext& context, OperationTable& table, Completion<Transferred> on_complete);

  /// Sends the request, which must have a selected path, or queues it if its window is full.
  void submit(bool expects_response);
  /// Arms the timer and subscribes to `stop`, unless the operation has already finished.
  void arm_timeout(Duration timeout, const std::stop_token* stop);
  /// Does nothing if the operation has finished. A response in flight is ignored.
  void fail(Error error);
  /// Handles a path failure: resends on an alternate path if one exists and that is safe, or fails.
  void retry_or_fail(const Error& error);

  /// Accepts the ACK or REPLY with `header`. Called on the worker that claimed the handle.
  ReceiveAction accept_response(Path& path, const wire::Header& header);

  Request request;
  Response response{*this};
  /// See Remote::allow_duplicates.
  bool allow_duplicates = false;

 private:
  enum class RequestState : std::uint8_t {
    unsent,     ///< Not yet submitted, or failed on its path.
    queued,     ///< Waits for a slot in its window.
    in_flight,  ///< Held by a path or a link. Holds a reference.
    sent,       ///< The link has reported it as sent.
  };
  enum class ResponseState : std::uint8_t {
    none,     ///< No response is expected, or it has been processed or cancelled.
    awaited,  ///< The handle is valid, or a receiving worker has claimed it. Holds a reference.
    failed,   ///< `response_error_` says why. A retry must wait until the request is returned.
  };

  [[nodiscard]] runtime::Loop& get_loop() const;
  [[nodiscard]] bool has_handle() const { return !request.header.handle.is_none(); }

  void send_request();
  void on_request_complete(const Error* error);
  void on_response_received(const Error* error);
  void on_response_complete();
  void cancel_response();
  void release_window_slot();

  void on_timeout();
  [[nodiscard]] const char* get_timeout_reason() const;
  void post_cancellation();
  void on_cancel();

  void finish(Result<Transferred> result);
  void invoke_completion();
  void release_reference();

  OperationTable& table_;
  Completion<Transferred> on_complete_;
  Result<Transferred> result_;
  Duration timeout_{};
  runtime::Timer timer_{runtime::Delegate::bind<&Operation::on_timeout>(this)};
  runtime::Job completion_job_{runtime::Delegate::bind<&Operation::invoke_completion>(this)};

  /// One reference each for the completion, the request, the response and the stop subscription.
  unsigned reference_count_ = 1;
  RequestState request_state_ = RequestState::unsent;
  ResponseState response_state_ = ResponseState::none;
  bool finished_ = false;
  bool has_window_slot_ = false;
  /// True if the request was at least partly sent on a path that has since failed.
  bool sent_on_previous_path_ = false;

  // Written by the receiving worker before it posts `response_job_`.
  runtime::Job response_job_{runtime::Delegate::bind<&Operation::on_response_complete>(this)};
  std::unique_ptr<Error> response_error_;
  LocalNi* response_ni_ = nullptr;
  std::size_t response_bytes_ = 0;

  // Written by the thread that requests the stop.
  runtime::Job cancellation_job_{runtime::Delegate::bind<&Operation::on_cancel>(this)};
  base::StopSubscription<Operation, &Operation::post_cancellation> stop_subscription_;
};

}  // namespace ulnet::fabric
