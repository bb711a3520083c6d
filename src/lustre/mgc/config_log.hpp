// Extracts a file system's targets from the MGS's configuration logs and NID table. No I/O.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <ulnet/error.hpp>
#include <ulnet/fs/layout.hpp>
#include <vector>

#include "lustre/mgc/security_rules.hpp"
#include "lustre/wire/mgs.hpp"
#include "lustre/wire/target.hpp"

namespace ulnet::lustre {

/// Applies the commands of a configuration log in order, one block at a time.
class ConfigLog {
 public:
  ConfigLog() = default;
  explicit ConfigLog(const mgs::LogHeader& header) : header_(header) {}

  /// For a log that has grown.
  void set_header(const mgs::LogHeader& header) { header_ = header; }
  /// `block` may repeat records of the previous blocks. Records that are newer than the header are
  /// left for the next one.
  Result<void> process_block(std::span<const std::byte> block);

  /// Returns the MDTs and then the OSTs, each sorted by index.
  [[nodiscard]] std::vector<Target> get_targets() const;
  /// Returns the `NAME=VALUE` arguments of `lctl set_param -P`, oldest first. The `llite`
  /// parameters of `lctl conf_param` appear in the same form.
  [[nodiscard]] const std::vector<std::string>& get_parameters() const { return parameters_; }
  [[nodiscard]] const std::vector<SecurityRule>& get_security_rules() const {
    return security_rules_;
  }
  [[nodiscard]] const fs::DefaultStriping& get_default_striping() const {
    return default_striping_;
  }

 private:
  struct Command;
  struct Device {
    std::string target_uuid;
    std::vector<std::string> host_names;
  };

  Result<void> apply_command(const Command& command);
  Result<void> add_nid(const Command& command);
  Result<void> add_target(const Command& command, TargetKind kind, bool active);
  void apply_device_parameter(std::string_view device, std::string_view assignment);

  mgs::LogHeader header_;
  std::uint32_t last_processed_index_ = 0;
  /// Commands apply only between a start and an end marker, and only if the skip flag is clear.
  bool is_applying_ = false;
  bool is_excluded_ = false;
  /// Keyed by host name, which looks like a NID but is opaque.
  std::map<std::string, Host, std::less<>> hosts_;
  std::map<std::string, Device, std::less<>> devices_;
  std::map<std::string, Target, std::less<>> targets_;
  std::vector<std::string> parameters_;
  std::vector<SecurityRule> security_rules_;
  fs::DefaultStriping default_striping_;
};

/// A target has started, and has told the MGS.
struct Registration {
  TargetKind kind = TargetKind::ost;
  std::uint32_t index = 0;
  /// See rpc::Features::instance.
  std::uint32_t instance = 0;
};

/// `targets` must be sorted as by ConfigLog::get_targets().
Target* find_target(std::span<Target> targets, TargetKind kind, std::uint32_t index);

/// Sets `Target::active` if `parameter` changes it for every client.
void apply_parameter(std::string_view parameter, std::span<Target> targets);

/// Sets `Target::current_host` from a part of the imperative recovery table, and returns the
/// entries that it applied. `targets` must be sorted as by ConfigLog::get_targets().
Result<std::vector<Registration>> apply_nid_table(std::span<const std::byte> table,
                                                  std::span<Target> targets);

}  // namespace ulnet::lustre
