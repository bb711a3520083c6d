// An outgoing message whose path the Selector chooses. It is handed to the worker that owns the
// path, and its result is delivered on the sending worker.
#pragma once

#include <memory>

#include "fabric/driver.hpp"
#include "fabric/selected_path.hpp"
#include "runtime/mailbox.hpp"

namespace ulnet::fabric {

class WorkerContext;

class TxMessage : public OutgoingMessage {
 public:
  explicit TxMessage(WorkerContext& worker_context) : context(worker_context) {}
  ~TxMessage() override { release_load(); }

  /// Selects a path and addresses `header`, whose sizes must be set. Returns false if there is no
  /// path.
  bool select_path();
  /// Like select_path(), after `failure`. Accepts only a different path that is not known to be
  /// down.
  bool select_alternate_path(const Error& failure);
  /// Results in one call of on_result(). Only success can be reported before this returns.
  void send();
  /// Subtracts this message's weight from PathHealth::load.
  void release_load();

  [[nodiscard]] const PathKey& get_path_key() const { return path_key_; }
  [[nodiscard]] bool is_routed() const { return routed_; }
  [[nodiscard]] bool has_alternative() const { return can_fail_over_; }

  WorkerContext& context;
  PathQuery query;

 private:
  /// Called on the sending worker. `error` is null if the message was sent.
  virtual void on_result(const Error* error) = 0;

  bool select_client_path();
  bool select_owner_path();
  void assign_direct_path(const LocalNi& local_ni, Pid pid);
  [[nodiscard]] bool can_send_from(const LocalNi& local_ni) const;
  void submit_to_client(const WorkerContext& path_owner);
  void assign_path(const SelectedPath& selected_path);
  [[nodiscard]] std::size_t get_weight() const;
  void submit_to_path();

  void finalize(const Error* error) final;

  void deliver_result();

  PathKey path_key_;
  std::size_t path_worker_ = 0;
  PathHealth* path_health_ = nullptr;
  bool routed_ = false;
  bool can_fail_over_ = false;
  std::uint8_t resend_count_ = 0;

  runtime::Job job_{runtime::Delegate::bind<&TxMessage::submit_to_path>(this)};
  std::unique_ptr<Error> error_;
};

}  // namespace ulnet::fabric
