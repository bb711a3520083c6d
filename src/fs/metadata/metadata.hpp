// The inodes and names of a file system, cached under the MDTs' locks.
//
// Reference parameters must stay valid until a call completes, and the caller holds an InodeRef to
// each Inode that it passes. A call checks permissions only if its comment says so.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <ulnet/fs/file_system.hpp>
#include <vector>

#include "base/task_group.hpp"
#include "fs/metadata/cache.hpp"
#include "fs/metadata/inode.hpp"
#include "fs/metadata/name_key.hpp"
#include "fs/metadata/open_handle.hpp"
#include "lustre/lmv/mdt_set.hpp"

namespace ulnet::fs {

/// The metadata caches get this part of Options::cache_bytes.
constexpr std::size_t get_metadata_share(std::size_t cache_bytes) { return cache_bytes / 8; }

/// The bits that cover all of an inode's attributes on its MDT.
inline constexpr std::uint64_t attribute_bits = inode_bit::permissions | inode_bit::update;

/// Returns the bits whose state is current after a lookup with `intent`.
constexpr std::uint64_t get_required_bits(lustre::Intent intent) {
  return intent == lustre::Intent::getattr ? attribute_bits : inode_bit::permissions;
}

template <class T>
bool has_errno(const Result<T>& result, int error_number) {
  return !result && result.error().remote_errno == error_number;
}

/// Implemented by the data layer.
class DataAttributeSource : public base::Polymorphic {
 public:
  /// Sets the size and blocks of a regular file in `attributes`, and raises its times. Fails with
  /// ESTALE if the file has been released meanwhile, so that only the MDT knows its size.
  virtual Task<Result<void>> add_data_attributes(const Context& context, Inode& inode,
                                                 Attributes& attributes) = 0;
};

struct NamedInode {
  InodeRef inode;
  /// With Intent::open. If it is not open, the caller has to open the inode by FID.
  lustre::MdtHandle handle{};
};

using PagesRef = std::shared_ptr<const lustre::DirectoryPages>;
using XattrsRef = std::shared_ptr<const std::vector<Xattr>>;

class Metadata : base::Immovable {
 public:
  /// `targets`, `options` and `root_squash` must outlive it.
  Metadata(Worker& worker, lustre::TargetSet& targets, const Options& options,
           const lustre::RootSquash& root_squash);

  void set_data_attribute_source(DataAttributeSource& source) { data_source_ = &source; }
  Task<Result<void>> connect_root(Context context, std::string subdirectory);

  [[nodiscard]] Worker& get_worker() const { return worker_; }
  [[nodiscard]] const Options& get_options() const { return options_; }
  [[nodiscard]] const Fid& get_root() const { return root_; }
  [[nodiscard]] std::size_t get_cached_bytes() const { return budget_.get_used_bytes(); }
  [[nodiscard]] bool has_open_files() const { return mdts_.has_open_handles(); }

  /// Closes the MDTs' handles of all open files, and waits for every close.
  Task<> close_handles() { return mdts_.close_handles(); }
  /// For work that no call awaits. It must end once the targets are closed.
  void spawn(Task<> task) { background_tasks_.spawn(std::move(task)); }
  /// Call it after the targets are closed, and before the destructor.
  Task<> join();

  // metadata.cpp

  /// Returns the inode, with what `inode_bits` cover current.
  Task<Result<InodeRef>> load(const Context& context, Fid fid, std::uint64_t inode_bits,
                              bool is_stripe = false);
  /// Makes what `inode_bits` cover current.
  Task<Result<void>> refresh(const Context& context, Inode& inode, std::uint64_t inode_bits,
                             bool is_stripe = false);
  /// Like load() with UPDATE, for each stripe of `layout` that has not been lost.
  Task<Result<std::vector<InodeRef>>> load_stripes(const Context& context,
                                                   DirectoryLayoutRef layout);
  /// Checks R_OK, W_OK and X_OK in `permissions`. Afterwards what PERM covers is current.
  Task<Result<void>> check_permission(const Context& context, Inode& inode, unsigned permissions);
  Task<Result<Attributes>> stat(const Context& context, Inode& inode, AttributeMask mask);
  Task<Result<std::string>> read_link(const Context& context, Inode& inode);

  // layouts.cpp

  /// Of a regular file. Makes no RPC under the LAYOUT bit, and waits during an HSM restore. The
  /// result is the same pointer as long as the layout is unchanged.
  Task<Result<LayoutRef>> get_layout(const Context& context, Inode& inode);
  /// Restores a released file, and returns its new layout.
  Task<Result<LayoutRef>> restore(const Context& context, Inode& inode);
  Task<Result<Layout>> get_default_layout(const Context& context, Inode& directory);
  Task<Result<DirectoryLayout>> get_directory_layout(const Context& context, Inode& directory);

  // names.cpp

  /// Checks the permission to search `directory`. `name` is neither `.` nor `..`. Afterwards what
  /// PERM covers is current, and with Intent::getattr also what UPDATE covers.
  Task<Result<NamedInode>> look_up(const Context& context, Inode& directory, std::string_view name,
                                   lustre::Intent intent);
  Task<Result<Fid>> get_parent(const Context& context, Inode& directory);
  /// `directory` is a plain directory or a stripe.
  Task<Result<PagesRef>> read_pages(const Context& context, Inode& directory,
                                    std::uint64_t start_hash, std::uint32_t size_bytes);

  // xattrs.cpp. These check permissions.

  Task<Result<std::string>> get_xattr(const Context& context, Inode& inode, std::string_view name);
  Task<Result<std::vector<Xattr>>> get_xattrs(const Context& context, Inode& inode);

 private:
  struct CachedName {
    /// Unset if the name is absent.
    std::optional<Fid> fid;
    bool is_remote = false;
  };

  Task<Result<void>> fetch_root(const Context& context, std::string subdirectory);
  /// Always sends a getattr intent.
  Task<Result<lustre::InodeReply>> fetch(const Context& context, Inode& inode,
                                         lustre::Intent intent, bool is_stripe = false);
  Task<Result<InodeRef>> load_unknown(const Context& context, Fid fid, lustre::Intent intent,
                                      bool is_stripe);
  Task<Result<Attributes>> stat_file(const Context& context, Inode& inode);
  Task<Result<void>> load_stripe(const Context& context, Fid fid, InodeRef& stripe);
  Task<Result<LayoutRef>> fetch_layout(const Context& context, Inode& inode);
  Task<Result<LayoutRef>> wait_for_restore(const Context& context, Inode& inode);

  Task<Result<NamedInode>> look_up_in_layout(const Context& context, Inode& directory,
                                             std::string_view name, lustre::Intent intent);
  /// `parent` is a plain directory or a stripe.
  Task<Result<NamedInode>> look_up_in_stripe(const Context& context, const lustre::Caller& caller,
                                             Fid parent, std::string_view name,
                                             lustre::Intent intent);
  Task<Result<NamedInode>> fetch_name(const Context& context, const lustre::Caller& caller,
                                      Fid parent, std::string_view name, lustre::Intent intent);
  Task<Result<NamedInode>> load_named(const Context& context, Fid fid, lustre::Intent intent);

  Task<Result<XattrsRef>> load_xattrs(const Context& context, Inode& inode);

  Worker& worker_;
  const Options& options_;
  DataAttributeSource* data_source_ = nullptr;
  Fid root_;

  lustre::MdtSet mdts_;
  CacheBudget budget_;
  InodeTable inodes_;
  /// Under the child's LOOKUP bit on the parent's MDT, or if absent under the parent's UPDATE bit.
  LockedCache<NameKey, CachedName, NameHash> names_{budget_};
  /// By directory and start hash, under the UPDATE bit.
  LockedCache<std::pair<Fid, std::uint64_t>, PagesRef> pages_{budget_};
  LockedCache<Fid, XattrsRef> xattrs_{budget_};
  base::TaskGroup background_tasks_;
};

/// Fails with ENOKEY if `inode` is encrypted.
Result<void> check_not_encrypted(const Inode& inode);
/// For a wait that is interrupted while another call's RPC for `inode` is outstanding.
std::unexpected<Error> fail_interrupted(const Inode& inode);
std::unexpected<Error> fail_lost_stripe(const Inode& directory);

}  // namespace ulnet::fs
