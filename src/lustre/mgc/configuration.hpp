// A file system's targets, from the MGS's client log, parameter log and NID table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <ulnet/fs/address.hpp>
#include <vector>

#include "lustre/mgc/log_reader.hpp"
#include "lustre/mgc/root_squash.hpp"

namespace ulnet::lustre {

Target make_mgs_target(const fs::Address& address);

/// To read it, or to bring it up to date, await open() and then read(). A lock that is granted
/// between the two covers all that is read.
class Configuration {
 public:
  explicit Configuration(const std::string& fs_name)
      : fs_name_(fs_name), client_log_(fs_name + "-client") {}

  /// Fails with ENOENT if the MGS does not know the file system.
  Task<Result<void>> open(MgsSession& session);
  /// Returns the targets that have registered with the MGS since the last call.
  Task<Result<std::vector<Registration>>> read(MgsSession& session);

  /// Returns the MDTs and then the OSTs, each sorted by index.
  [[nodiscard]] const std::vector<Target>& get_targets() const { return targets_; }
  [[nodiscard]] const fs::DefaultStriping& get_default_striping() const {
    return client_log_.get_log().get_default_striping();
  }
  [[nodiscard]] RootSquashSettings get_root_squash_settings() const;

 private:
  /// Appends the entries from `version` on to `table`, and advances `version`.
  Task<Result<void>> read_nid_table(MgsSession& session, std::uint64_t& version,
                                    std::vector<std::byte>& table) const;
  void update_targets();

  std::string fs_name_;
  LogReader client_log_;
  LogReader parameter_log_{"params"};
  std::uint64_t next_nid_table_version_ = 1;
  std::vector<Target> targets_;
};

}  // namespace ulnet::lustre
