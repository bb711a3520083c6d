// The line on which `cp` shows its progress on a terminal.
#pragma once

#include <chrono>
#include <ulnet/time.hpp>

#include "cli/callers/caller.hpp"
#include "copy/copy.hpp"

namespace ulnet::cli {

/// Does nothing unless standard error is a terminal.
class ProgressLine : base::Immovable {
 public:
  ProgressLine(Caller& caller, const copy::Progress& progress)
      : caller_(caller), progress_(progress), is_enabled_(caller.has_terminal()) {}
  ~ProgressLine() { erase(); }

  /// Redraws the line, if that is due.
  void update();
  /// Makes room for other output.
  void erase();

 private:
  Caller& caller_;
  const copy::Progress& progress_;
  bool is_enabled_;
  bool is_visible_ = false;
  Instant last_update_time_ = std::chrono::steady_clock::now();
  std::uint64_t last_copied_bytes_ = 0;
  /// A moving average.
  double bytes_per_second_ = 0;
};

}  // namespace ulnet::cli
