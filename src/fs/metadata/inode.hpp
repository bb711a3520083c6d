// What the client knows about an inode, and under which lock bits.
#pragma once

#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <ulnet/fs/attributes.hpp>
#include <ulnet/fs/layout.hpp>
#include <unordered_map>

#include "base/fetch_gate.hpp"
#include "fs/metadata/cache.hpp"
#include "fs/metadata/permissions.hpp"
#include "lustre/mdc/mdt_client.hpp"

namespace ulnet::fs {

class InodeTable;

namespace inode_bit = lustre::inode_bit;

using LayoutRef = std::shared_ptr<const Layout>;
using DirectoryLayoutRef = std::shared_ptr<const DirectoryLayout>;

/// The base of the data layer's state of a file. It is destroyed with its inode, so it must not
/// hold an InodeRef to it.
class InodeData : public base::Polymorphic {
 public:
  /// Returns an estimate of its memory, without cached data.
  [[nodiscard]] virtual std::size_t get_size_bytes() const = 0;
};

/// The part of a file that is on the MDT.
struct DomState {
  /// Its size, blocks and times.
  lustre::Lvb attributes;
  /// All of its data if that came with an open, and otherwise empty.
  lustre::Bytes bytes;
};

/// The accessors return what was last read. That is current while covers() is true for the bits
/// that it depends on, or until the coroutine that has just fetched it suspends.
class Inode final : public CacheEntry {
 public:
  Inode(InodeTable& table, lustre::MdtClient& mdt, const Fid& fid);

  [[nodiscard]] const Fid& get_fid() const { return attributes_.fid; }
  [[nodiscard]] lustre::MdtClient& get_mdt() const { return mdt_; }

  [[nodiscard]] bool covers(std::uint64_t inode_bits) const {
    return (covered_bits_ & inode_bits) == inode_bits;
  }
  /// Is 0 without the UPDATE bit, and otherwise changes each time that the bit has been lost.
  [[nodiscard]] std::uint64_t get_update_epoch() const {
    return covers(inode_bit::update) ? update_epoch_ : 0;
  }

  /// The type never changes. PERM covers the mode and the owner, and UPDATE the rest.
  [[nodiscard]] const Attributes& get_attributes() const { return attributes_; }
  /// Under PERM.
  [[nodiscard]] const Acl& get_acl() const { return acl_; }
  /// Under PERM. `permissions` has R_OK, W_OK and X_OK. Applies root squash.
  [[nodiscard]] bool permits(const Credentials& credentials, unsigned permissions) const;
  /// Returns the caller of a request for which the MDT checks `permissions` on this inode.
  [[nodiscard]] lustre::Caller make_caller(const Context& context, unsigned permissions) const {
    return lustre::Caller(context,
                          find_relevant_group(context.credentials, attributes_, acl_, permissions));
  }
  /// True while the locks guarantee that the MDT's size of a regular file is exact.
  [[nodiscard]] bool has_exact_size() const { return has_exact_size_; }
  /// Of a regular file. Null unless the LAYOUT bit covers it.
  [[nodiscard]] LayoutRef get_cached_layout() const {
    return covers(inode_bit::layout) ? layout_ : nullptr;
  }
  /// Under PERM. Null for a plain directory, and the same pointer while the layout is unchanged.
  [[nodiscard]] const DirectoryLayoutRef& get_directory_layout() const { return directory_layout_; }
  /// Null unless the DOM bit covers it. Valid until the caller suspends.
  [[nodiscard]] const DomState* get_dom_state() const { return dom_state_.get(); }

  /// Stores the parts of `reply` that no earlier lock covers, and takes its `dom_bytes`.
  Result<void> apply(lustre::InodeReply& reply);
  /// Returns the same pointer as before if the layout is unchanged.
  Result<LayoutRef> apply_layout(lustre::ByteView bytes, const lustre::LockReference& lock);

  /// Never changes. Empty until it has been read.
  std::string link_target;
  std::unique_ptr<InodeData> data;
  base::FetchGate attributes_gate;
  base::FetchGate layout_gate;
  base::FetchGate open_gate;

 private:
  friend void intrusive_ptr_add_ref(Inode* inode);
  friend void intrusive_ptr_release(Inode* inode);

  Result<void> apply_permissions(lustre::InodeReply& reply);
  void apply_dom_state(lustre::InodeReply& reply);
  void on_lock_lost(const lustre::Lock& lock) override;
  void evict() override;
  [[nodiscard]] std::size_t get_size_bytes() const;

  InodeTable& table_;
  lustre::MdtClient& mdt_;
  std::uint32_t reference_count_ = 0;
  bool has_exact_size_ = false;
  std::uint64_t covered_bits_ = 0;
  std::uint64_t update_epoch_ = 1;

  Attributes attributes_;
  Acl acl_;
  LayoutRef layout_;
  DirectoryLayoutRef directory_layout_;
  std::unique_ptr<DomState> dom_state_;
};

/// Copy and destroy it only on the file system's worker.
using InodeRef = boost::intrusive_ptr<Inode>;

/// Has each inode that is referenced. One that is not stays while a lock covers it and the budget
/// has room.
class InodeTable : base::Immovable {
 public:
  InodeTable(CacheBudget& budget, const lustre::RootSquash& root_squash)
      : budget_(budget), root_squash_(root_squash) {}

  /// Returns null if `fid` is not in the table.
  InodeRef find(const Fid& fid);
  /// Creates or updates the inode that `reply`, from `mdt`, has found.
  Result<InodeRef> apply(lustre::MdtClient& mdt, lustre::InodeReply& reply);

 private:
  friend class Inode;
  friend void intrusive_ptr_add_ref(Inode* inode);
  friend void intrusive_ptr_release(Inode* inode);

  CacheBudget& budget_;
  const lustre::RootSquash& root_squash_;
  std::unordered_map<Fid, Inode, boost::hash<Fid>> inodes_;
};

}  // namespace ulnet::fs
