// What the MGS stores: the configuration logs, and the NID table of imperative recovery.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lustre/wire/mgs.hpp"
#include "memfs/store/store.hpp"

namespace ulnet::memfs {

/// An `llog` of `lustre_cfg` records.
class LogFile {
 public:
  LogFile() { header_.bitmap[0] = 1; }

  /// Text arguments include their NUL.
  void append_command(std::uint32_t command, std::initializer_list<std::string> arguments,
                      std::uint64_t nid = 0);
  /// Clients ignore commands that are not between two markers.
  void begin_section(std::string_view target_name, std::string_view comment,
                     std::uint32_t flags = 0);
  void end_section();
  [[nodiscard]] bool has_room_for(std::size_t command_count) const;

  [[nodiscard]] const lustre::mgs::LogHeader& get_header() const { return header_; }
  /// Returns the block that has the record `cursor.requested_index`, without records if none has.
  [[nodiscard]] lustre::mgs::LogBlock read_block(lustre::mgs::LogCursor cursor) const;

 private:
  /// `cfg_marker`.
  struct Marker {
    std::uint32_t step = 0;
    std::uint32_t flags = 0;
    std::uint32_t version = lustre::client_version;
    Text<64> target_name{};
    Text<64> comment{};
    auto fields() { return std::tie(step, flags, version, padding<20>, target_name, comment); }
  };
  struct LogBlock {
    lustre::Bytes records;
    std::uint32_t last_index = 0;
  };

  void append_record(std::uint32_t type, Bytes payload);

  lustre::mgs::LogHeader header_;
  std::vector<LogBlock> blocks_{1};
  Marker marker_;
};

class Configuration {
 public:
  explicit Configuration(std::string file_system_name);

  /// Returns for example `memfs-OST000a`.
  [[nodiscard]] std::string get_full_name(const TargetId& id) const;

  /// Fails with EEXIST, or with ENOSPC if the log is full.
  Result<void> add_target(const TargetId& id, const std::vector<lustre::Host>& hosts,
                          bool is_active);
  [[nodiscard]] bool has_target(const TargetId& id) const { return hosts_.contains(id); }
  [[nodiscard]] const std::vector<lustre::Host>& get_hosts(const TargetId& id) const {
    return hosts_.at(id);
  }
  Result<void> add_parameter(const std::string& assignment);
  Result<void> add_client_parameter(const std::string& assignment);
  /// Records in the NID table that the target now runs on `host`.
  void register_target(const TargetId& id, std::uint32_t instance, lustre::Host host);

  /// Returns 0 if there is no such log.
  [[nodiscard]] std::uint64_t find_log_id(std::string_view name) const;
  /// Returns null if there is none.
  [[nodiscard]] const LogFile* find_log(std::uint64_t id) const;
  /// Fills `table` with the entries that `request` asks for.
  lustre::mgs::NidTableReply read_nid_table(const lustre::mgs::NidTableRequest& request,
                                            lustre::Bytes& table) const;

 private:
  struct Registration {
    TargetId id;
    std::uint32_t instance = 0;
    lustre::Host host;
  };

  const std::string name_;
  LogFile client_log_;
  LogFile parameter_log_;
  std::map<TargetId, std::vector<lustre::Host>> hosts_;
  /// By version.
  std::map<std::uint64_t, Registration> registrations_;
  /// Lustre's first is 2.
  std::uint64_t table_version_ = 1;
};

/// Returns for example `OST000a`.
std::string get_target_name(const TargetId& id);

}  // namespace ulnet::memfs
