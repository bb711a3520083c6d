#pragma once

#include <optional>
#include <stop_token>

namespace ulnet::base {

/// Connects an optional stop token to an operation that belongs to one worker.
///
/// `on_stop` runs at most once per subscribe(), on the thread that requests the stop, so it must
/// only queue a job for the owner's worker. The owner must stay alive until that job has run: it
/// takes a reference when subscribe() returns true, and drops it either in the job or when
/// unsubscribe() returns true.
template <class Owner, void (Owner::*on_stop)()>
class StopSubscription {
 public:
  /// Returns false, and does nothing, if `stop` is null or can never be requested. If a stop has
  /// already been requested, calls `on_stop` before returning.
  bool subscribe(const std::stop_token* stop, Owner& owner) {
    if (stop == nullptr || !stop->stop_possible()) return false;
    has_fired_ = false;
    callback_.emplace(*stop, Notifier{.subscription = this, .owner = &owner});
    return true;
  }

  /// Returns true if a subscription was active and `on_stop` has not been called. It is not called
  /// after this returns.
  bool unsubscribe() {
    if (!callback_) return false;
    callback_.reset();  // Waits for a concurrent `on_stop`, so `has_fired_` is final.
    return !has_fired_;
  }

 private:
  struct Notifier {
    void operator()() const {
      subscription->has_fired_ = true;
      (owner->*on_stop)();
    }

    StopSubscription* subscription;
    Owner* owner;
  };

  bool has_fired_ = false;
  std::optional<std::stop_callback<Notifier>> callback_;
};

}  // namespace ulnet::base
