// The attempts of one call on a mirrored file.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <stop_token>
#include <ulnet/timer.hpp>

#include "lustre/lov/mirror.hpp"

namespace ulnet::lustre::lov {

/// Goes through the mirrors in rounds, and interrupts an attempt whose mirror has a target that is
/// down, or that takes too long. The first round skips mirrors that are known to be down, and each
/// further round waits longer. It ends with a round in which every mirror fails by itself.
class MirrorFailover : base::Immovable {
 public:
  MirrorFailover(TargetSet& targets, std::span<const Mirror> mirrors, std::size_t first_index,
                 std::stop_token stop);

  /// Returns false if the call has failed.
  [[nodiscard]] bool start_attempt();
  /// Of the current attempt.
  [[nodiscard]] std::size_t get_index() const { return (first_index_ + step_) % mirrors_.size(); }
  [[nodiscard]] std::stop_token get_stop_token() const { return attempt_stop_.get_token(); }
  void record_failure(Error error);

  Error take_error() { return std::move(error_); }

 private:
  struct StopForwarder {
    void operator()() const { attempt_stop.request_stop(); }
    std::stop_source attempt_stop;
  };

  void schedule_check();
  void check_attempt();

  Worker& worker_;
  std::span<const Mirror> mirrors_;
  const std::size_t first_index_;
  const std::stop_token stop_;
  const Instant deadline_;

  unsigned round_ = 0;
  /// The position in the round.
  std::size_t step_ = 0;
  bool needs_another_round_ = false;
  bool is_stopped_ = false;
  Error error_;

  Instant attempt_start_;
  std::stop_source attempt_stop_{std::nostopstate};
  std::optional<std::stop_callback<StopForwarder>> stop_forwarder_;
  Timer timer_;
};

}  // namespace ulnet::lustre::lov
