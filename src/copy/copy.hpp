// The work of `cp`: copies files and trees out of Lustre, many files and stripes at once.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "copy/destination.hpp"
#include "copy/job_queue.hpp"
#include "copy/source.hpp"

namespace ulnet::copy {

/// Which symbolic links of the source are followed.
enum class LinkMode : std::uint8_t { none, operands, all };

enum class TargetMode : std::uint8_t {
  /// Copies into the destination if it is a directory, and otherwise onto it.
  automatic,
  /// `-t`.
  directory,
  /// `-T`.
  no_directory,
};

struct Options {
  /// For messages.
  std::string destination;
  Policy policy;
  bool is_recursive = false;
  /// `-u`.
  bool skips_up_to_date = false;
  /// The most inodes whose other hard links are still expected. A further one is an error.
  std::size_t max_link_group_count = SIZE_MAX;
  bool is_verbose = false;
  LinkMode followed_links = LinkMode::none;
  TargetMode target_mode = TargetMode::automatic;
  /// 0 means no limit.
  std::uint64_t bytes_per_second = 0;
};

/// Written by the worker, and read by any thread.
struct Progress {
  std::atomic<std::uint64_t> file_count{0};
  /// Includes holes.
  std::atomic<std::uint64_t> copied_bytes{0};
  /// The sizes of the files that have been opened.
  std::atomic<std::uint64_t> found_bytes{0};
  std::atomic<bool> is_traversal_complete{false};
};

class Output : public base::Polymorphic {
 public:
  /// Runs on the worker.
  [[nodiscard]] virtual std::string quote_name(std::string_view name) const = 0;
  // These run as jobs. `line` has no newline, and may contain text from a server.
  virtual void print_line(std::string_view line) = 0;
  virtual void print_error_line(std::string_view line) = 0;
};

/// What one copy uses. All of it must outlive the copy.
struct Environment {
  const fs::Context& context;
  const Options& options;
  Destination& destination;
  JobQueue& jobs;
  Output& output;
  Progress& progress;
};

/// Runs on the worker of `environment.jobs`. Reports each error and continues with the next file.
/// After a stop request it discards the incomplete files, and reports nothing.
Task<> copy_sources(Environment environment, std::span<const Source> sources);

}  // namespace ulnet::copy
