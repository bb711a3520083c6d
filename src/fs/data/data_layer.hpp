// The data and sizes of regular files, over their current layouts.
//
// No call pins the layout lock. It notes the layout, works on its objects, and starts again if the
// layout has changed by then, as it does in a migration.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "base/task_group.hpp"
#include "fs/data/page_cache.hpp"
#include "fs/metadata/metadata.hpp"
#include "lustre/lov/striped_file.hpp"

namespace ulnet::fs {

struct FileRead {
  /// Less than lustre::max_file_bytes, also with the size of `buffer` added.
  std::uint64_t offset = 0;
  std::span<std::byte> buffer;
  bool is_direct = false;
  /// Loaded into the cache in the background, until `prefetch_stop`.
  lustre::ByteRange prefetch_range{};
  std::stop_token prefetch_stop{};
};

/// The caller holds a reference to each Inode that it passes, and an open handle to read or seek.
class DataLayer final : DataAttributeSource {
 public:
  /// `cache_bytes` includes the share of `metadata`.
  DataLayer(lustre::TargetSet& targets, Metadata& metadata, std::size_t cache_bytes);

  /// These implement the members of File with the same names, and restore a released file.
  Task<Result<std::size_t>> read(const Context& context, Inode& inode, FileRead request);
  Task<Result<std::uint64_t>> seek(const Context& context, Inode& inode, std::uint64_t offset,
                                   SeekTarget target);

  /// A power of two, or 0.
  [[nodiscard]] std::uint64_t get_max_read_ahead_bytes() const;
  [[nodiscard]] std::size_t get_cached_bytes() const { return pages_.get_used_bytes(); }
  /// Waits for read-ahead. Call it after the targets are closed, and before the destructor.
  Task<> close() { return prefetches_.join(); }

 private:
  using StripedFileRef = std::shared_ptr<lustre::lov::StripedFile>;
  enum class Access : std::uint8_t { attributes, data };

  Task<Result<void>> add_data_attributes(const Context& context, Inode& inode,
                                         Attributes& attributes) override;

  /// Awaits `function(file, mirror, stop)` until it has run under an unchanged layout.
  template <class T, class Function>
  Task<Result<T>> run_on_layout(const Context& context, Inode& inode, Access access,
                                Function function);
  Task<Result<StripedFileRef>> get_striped_file(const Context& context, Inode& inode,
                                                Access access);

  Task<Result<std::size_t>> read_mirror(const Inode& inode, const StripedFileRef& file,
                                        const lustre::lov::Mirror& mirror, FileRead& request,
                                        std::stop_token stop);
  Task<Result<void>> read_stripe(const Inode& inode, const lustre::lov::StripeRange& stripe,
                                 const FileRead& request, std::stop_token stop);
  /// `file` keeps the objects of `ranges` alive.
  Task<> prefetch(StripedFileRef file, lustre::lov::MappedRange ranges, std::stop_token stop);

  lustre::TargetSet& targets_;
  Metadata& metadata_;
  PageCache pages_;
  base::TaskGroup prefetches_;
};

}  // namespace ulnet::fs
