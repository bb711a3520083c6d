// Follows one of an MGS's configuration logs as it grows.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "lustre/mgc/config_log.hpp"
#include "lustre/mgc/mgs_session.hpp"

namespace ulnet::lustre {

class LogReader {
 public:
  explicit LogReader(std::string name) : name_(std::move(name)) {}

  /// Fails with ENOENT if the MGS has no such log.
  Task<Result<void>> open(MgsSession& session);
  /// Applies the records that were added since the last call, or all of them if the log has been
  /// rewritten. Does nothing unless the last open() succeeded.
  Task<Result<void>> read(MgsSession& session);

  [[nodiscard]] const ConfigLog& get_log() const { return log_; }

 private:
  Task<Result<mgs::LogHeader>> read_header(MgsSession& session);
  void reset();
  [[nodiscard]] std::unexpected<Error> fail_as_corrupt(std::string_view reason) const;

  std::string name_;
  bool is_open_ = false;
  /// Has the log's ID.
  mgs::LogCursor start_{.flags = mgs::LogCursor::plain_log};
  std::uint32_t last_index_ = 0;
  ConfigLog log_;
};

}  // namespace ulnet::lustre
