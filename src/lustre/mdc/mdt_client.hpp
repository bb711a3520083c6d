// The metadata RPCs of one MDT. Replies are validated, and a call that an eviction interrupts is
// repeated. Nothing is cached here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <ulnet/fs/attributes.hpp>
#include <vector>

#include "lustre/ldlm/target_set.hpp"
#include "lustre/mdc/caller.hpp"
#include "lustre/mdc/open_handles.hpp"
#include "lustre/wire/directory_page.hpp"

namespace ulnet::lustre {

/// Returns the inode bits under which nothing changes while `lock` is held.
std::uint64_t get_protected_bits(const Lock& lock);
/// Returns the inode bits of `fid` under which the reply that came with `lock` may be cached.
std::uint64_t get_covered_bits(const LockReference& lock, const fs::Fid& fid);

std::unexpected<Error> fail_encrypted();

inline std::string to_text(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// The result of a lookup, getattr or open intent.
struct InodeReply {
  enum class Outcome : std::uint8_t {
    found,
    absent,
    /// The inode is on another MDT. Only `body.fid` and `lock`, which covers the name, are set.
    remote,
  };

  Outcome outcome = Outcome::found;
  MdtBody body{};
  /// A file's layout, or a directory's own.
  Bytes layout{};
  fs::Acl acl{};
  Bytes default_directory_layout{};
  /// From an open: all of the file's data on the MDT, or nothing.
  Bytes dom_bytes{};
  LockReference lock{};
  /// From an open of a regular file or a directory.
  MdtHandle handle{};
};

struct LayoutReply {
  Bytes layout;
  LockReference lock;
};

struct XattrsReply {
  std::vector<fs::Xattr> xattrs;
  LockReference lock;
};

/// The entries of consecutive pages of one directory, or of one stripe.
struct DirectoryPages {
  /// Holds the names of `entries`.
  Bytes bytes;
  std::vector<PageEntry> entries;
  PagesEnd end;
};

class MdtClient : base::Immovable {
 public:
  explicit MdtClient(ConnectedTarget& target) : target_(target), handles_(target.client) {}

  [[nodiscard]] std::uint32_t get_index() const { return target_.client.get_index(); }
  [[nodiscard]] ConnectedTarget& get_target() const { return target_; }
  [[nodiscard]] auto& get_handles(this auto& self) { return self.handles_; }

  // intents.cpp

  /// `intent` is Intent::lookup, Intent::getattr, or Intent::open to open for reading.
  Task<Result<InodeReply>> look_up(Caller caller, fs::Fid parent, std::string_view name,
                                   Intent intent);
  /// Like look_up(), but the outcome is always `found`. A stripe of a directory is not linked under
  /// a name, so the MDT must be told.
  Task<Result<InodeReply>> get_inode(Caller caller, fs::Fid fid, Intent intent,
                                     bool is_stripe = false);
  /// Waits while the layout is being changed or restored.
  Task<Result<LayoutReply>> lock_layout(const Caller& caller, fs::Fid fid);
  /// There is no lock if the xattrs are too large for one reply.
  Task<Result<XattrsReply>> lock_xattrs(Caller caller, fs::Fid fid);

  // mdt_client.cpp

  /// `subdirectory` is empty, or a relative path.
  Task<Result<fs::Fid>> get_root(Caller caller, std::string subdirectory);
  /// The MDT checks no permission for it.
  Task<Result<fs::Fid>> get_parent(Caller caller, fs::Fid directory);
  Task<Result<std::string>> read_link(Caller caller, fs::Fid fid);
  /// Returns no bytes if `directory` has no default layout.
  Task<Result<Bytes>> get_default_layout(Caller caller, fs::Fid directory);
  Task<Result<Bytes>> get_xattr(Caller caller, fs::Fid fid, std::string_view name);
  /// `size_bytes` is a multiple of `page_bytes`, and at most 1 MiB.
  Task<Result<DirectoryPages>> read_pages(Caller caller, fs::Fid directory,
                                          std::uint64_t start_hash, std::uint32_t size_bytes);
  /// Queues the restore of a released file. The MDT holds its layout lock until that ends.
  Task<Result<void>> request_restore(const Caller& caller, fs::Fid fid);
  /// Only MDT 0 has the FID location database.
  Task<Result<SequenceRange>> locate_sequence(std::uint64_t sequence, std::stop_token stop);

 private:
  struct InodeQuery {
    Intent intent;
    /// The parent, or the inode itself if `name` is empty.
    fs::Fid fid;
    std::string name{};
    bool is_stripe = false;
  };

  /// Runs the task that `make_attempt` returns, which may outlive the call, until no eviction or
  /// lost lock interrupts it.
  template <class T, class MakeAttempt>
  Task<Result<T>> run_to_completion(std::stop_token stop, MakeAttempt make_attempt) {
    constexpr unsigned max_attempt_count = 4;
    for (unsigned attempt_count = 1;; ++attempt_count) {
      Result<T> result = co_await target_.client.finish_in_background(make_attempt(), stop);
      const bool is_interrupted =
          !result && (is_eviction(result.error()) || result.error().remote_errno == ESTALE);
      if (!is_interrupted || attempt_count == max_attempt_count) co_return result;
    }
  }
  Task<Result<void>> send_restore(Caller caller, fs::Fid fid);
  Task<Result<InodeReply>> query_inode(Caller caller, InodeQuery query);
  Task<Result<InodeReply>> send_getattr(Caller caller, InodeQuery query);
  Task<Result<InodeReply>> send_open(Caller caller, InodeQuery query);
  Task<Result<LayoutReply>> send_layout_intent(Caller caller, fs::Fid fid);
  Task<Result<XattrsReply>> send_xattrs_intent(Caller caller, fs::Fid fid, std::uint32_t max_bytes);
  template <class Contents>
  Result<InodeReply> make_inode_reply(Enqueued<Contents>& enqueued);

  /// With valid::xattr_list as `request_kind`, returns the names.
  Task<Result<Bytes>> query_xattr(Caller caller, fs::Fid fid, std::uint64_t request_kind,
                                  std::string_view name);
  Task<Result<std::vector<fs::Xattr>>> get_xattrs_separately(Caller caller, fs::Fid fid);
  /// Returns the layout buffer of a getattr reply, or no bytes unless the reply has `reply_mask`.
  Task<Result<Bytes>> get_layout_buffer(Caller caller, fs::Fid fid, std::uint64_t request_mask,
                                        std::uint64_t reply_mask);
  [[nodiscard]] std::unexpected<Error> fail_protocol(std::string message) const;
  /// Shortens `buffer` to `size_bytes`, which comes from the same reply.
  Result<void> trim_buffer(Bytes& buffer, std::size_t size_bytes) const;

  ConnectedTarget& target_;
  OpenHandleSet handles_;
  /// The room in a reply for a layout and an ACL. It grows to the largest seen, because a reply
  /// that does not fit costs a resend.
  std::uint32_t reply_room_bytes_ = 4096;
};

}  // namespace ulnet::lustre
