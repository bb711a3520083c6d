// The state of one listing of a directory. Its memory does not depend on the number of entries.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <stop_token>
#include <ulnet/fs/directory.hpp>
#include <vector>

#include "fs/metadata/metadata.hpp"
#include "lustre/lmv/directory_merger.hpp"

namespace ulnet::fs {

/// Use and destroy it on the worker.
class DirectoryStream : base::Immovable {
 public:
  /// A plain directory is its own only stripe.
  DirectoryStream(Metadata& metadata, Credentials credentials, InodeRef directory,
                  std::vector<InodeRef> stripes, bool has_lost_stripe,
                  const DirectoryOptions& options);
  ~DirectoryStream() { closing_.request_stop(); }

  [[nodiscard]] const Fid& get_fid() const { return directory_->get_fid(); }
  /// See Directory::read(). After an error, the next call continues without losing an entry.
  Task<Result<std::vector<DirectoryEntry>>> read(std::stop_token stop);

 private:
  /// A request for pages, which may outlive the stream.
  struct Prefetch {
    std::optional<Result<PagesRef>> pages;
    base::ConditionVariable finished;
  };

  static Task<> run_prefetch(Metadata& metadata, Context context, InodeRef stripe,
                             std::uint64_t start_hash, std::uint32_t size_bytes,
                             std::shared_ptr<Prefetch> prefetch);
  void start_prefetch(std::size_t stripe_index, std::uint64_t start_hash);
  Task<Result<void>> supply_pages(const Context& context, std::size_t stripe_index);
  Task<Result<void>> fill_batch(const Context& context);
  Task<Result<void>> correct_dot_entries(const Context& context);
  Task<Result<void>> fetch_attributes(const Context& context, DirectoryEntry& entry,
                                      AttributeMask mask);

  Metadata& metadata_;
  const Credentials credentials_;
  const InodeRef directory_;
  const std::vector<InodeRef> stripes_;
  const DirectoryOptions options_;
  const bool has_lost_stripe_;

  lustre::DirectoryMerger merger_;
  /// By stripe. Empty until the first read.
  std::vector<std::shared_ptr<Prefetch>> prefetches_;
  /// The entries that have been taken from `merger_`, and not yet returned.
  std::vector<DirectoryEntry> batch_;
  bool is_reading_ = false;
  std::stop_source closing_;
};

}  // namespace ulnet::fs
