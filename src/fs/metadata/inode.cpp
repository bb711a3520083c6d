#include "fs/metadata/inode.hpp"

#include <format>

#include "lustre/wire/directory_layout.hpp"
#include "lustre/wire/layout.hpp"

namespace ulnet::fs {
namespace {

/// The bits under which an Inode stores something.
constexpr std::uint64_t stored_bits =
    inode_bit::update | inode_bit::permissions | inode_bit::layout | inode_bit::dom;
/// A file's size stops being the MDT's when it gets objects, which revokes only LAYOUT.
constexpr std::uint64_t exact_size_bits = inode_bit::update | inode_bit::layout;

template <class T>
void replace_if_changed(std::shared_ptr<const T>& pointer, T value) {
  if (!pointer || *pointer != value) pointer = std::make_shared<const T>(std::move(value));
}

Timestamp to_timestamp(std::int64_t seconds) { return Timestamp(std::chrono::seconds(seconds)); }

Attributes to_attributes(const lustre::MdtBody& body, std::uint32_t mdt_index) {
  namespace valid = lustre::valid;
  return {.fid = body.fid,
          .mode = body.mode,
          .uid = body.uid,
          .gid = body.gid,
          .project_id = body.has(valid::project_id) ? body.project_id : 0,
          .device = body.has(valid::device) ? body.device : 0,
          .flags = body.flags,
          .mdt_index = mdt_index,
          .birth_time = to_timestamp(body.has(valid::birth_time) ? body.birth_time : 0),
          .link_count = body.link_count,
          .size_bytes = body.size_bytes,
          .block_count = body.block_count,
          .access_time = to_timestamp(body.access_time),
          .modification_time = to_timestamp(body.modification_time),
          .change_time = to_timestamp(body.change_time)};
}

}  // namespace

Inode::Inode(InodeTable& table, lustre::MdtClient& mdt, const Fid& fid)
    : table_(table), mdt_(mdt), attributes_{.fid = fid} {
  attach(mdt.get_target().locks, lustre::to_resource(fid));
}

bool Inode::permits(const Credentials& credentials, unsigned permissions) const {
  const lustre::RootSquash& squash = table_.root_squash_;
  if (credentials.get_uid() == 0 && squash.uid != 0) {
    return is_permitted(squash_root(credentials, squash), attributes_, acl_, permissions);
  }
  return is_permitted(credentials, attributes_, acl_, permissions);
}

Result<void> Inode::apply(lustre::InodeReply& reply) {
  const lustre::MdtBody& body = reply.body;
  if (attributes_.mode != 0 && ((attributes_.mode ^ body.mode) & S_IFMT) != 0) {
    return fail(Errc::protocol, std::format("the type of {} has changed", to_string(get_fid())));
  }
  const std::uint64_t bits = lustre::get_covered_bits(reply.lock, get_fid()) & stored_bits;
  const bool has_exact_size =
      (bits & exact_size_bits) == exact_size_bits && body.has(lustre::valid::size);

  // A reply without a lock may be older than what a lock covers, so it must not replace that.
  if (!covers(inode_bit::update) || has_exact_size) {
    const Attributes previous = std::exchange(attributes_, to_attributes(body, mdt_.get_index()));
    if (covers(inode_bit::permissions)) {
      std::tie(attributes_.mode, attributes_.uid, attributes_.gid, attributes_.has_acl) =
          std::tie(previous.mode, previous.uid, previous.gid, previous.has_acl);
    }
    has_exact_size_ = has_exact_size;
  }
  if (!covers(inode_bit::permissions)) {
    if (auto applied = apply_permissions(reply); !applied) return applied;
  }
  covered_bits_ |= bits & (inode_bit::update | inode_bit::permissions);
  if (!attributes_.is_regular_file()) return {};

  // A malformed layout stays uncached, and fails only the calls that need it.
  if ((bits & inode_bit::layout) != 0) std::ignore = apply_layout(reply.layout, reply.lock);
  if ((bits & inode_bit::dom) != 0 && body.has(lustre::valid::dom_size)) apply_dom_state(reply);
  return {};
}

Result<void> Inode::apply_permissions(lustre::InodeReply& reply) {
  const lustre::MdtBody& body = reply.body;
  attributes_.mode = body.mode;
  attributes_.uid = body.uid;
  attributes_.gid = body.gid;
  attributes_.has_acl = !reply.acl.empty();
  acl_ = reply.acl;
  if (!attributes_.is_directory()) return {};
  if (reply.layout.empty()) {
    directory_layout_.reset();
    return {};
  }
  return lustre::decode_directory_layout(reply.layout).transform([&](DirectoryLayout layout) {
    replace_if_changed(directory_layout_, std::move(layout));
  });
}

Result<LayoutRef> Inode::apply_layout(lustre::ByteView bytes, const lustre::LockReference& lock) {
  if (covers(inode_bit::layout)) return layout_;
  auto layout = lustre::decode_layout(bytes);
  if (!layout) return fail(mdt_.get_target().client.add_target_name(std::move(layout.error())));
  replace_if_changed(layout_, std::move(*layout));
  covered_bits_ |= lustre::get_covered_bits(lock, get_fid()) & inode_bit::layout;
  return layout_;
}

void Inode::apply_dom_state(lustre::InodeReply& reply) {
  if (dom_state_ && reply.dom_bytes.empty()) return;
  const lustre::MdtBody& body = reply.body;
  dom_state_ = std::make_unique<DomState>(lustre::Lvb{.size_bytes = body.dom_size_bytes,
                                                      .modification_time = body.modification_time,
                                                      .access_time = body.access_time,
                                                      .change_time = body.change_time,
                                                      .block_count = body.dom_block_count},
                                          std::move(reply.dom_bytes));
  covered_bits_ |= inode_bit::dom;
}

void Inode::on_lock_lost(const lustre::Lock& /*lock*/) {
  covered_bits_ &= get_protected_bits();
  if (!covers(inode_bit::update)) ++update_epoch_;
  if (!covers(exact_size_bits)) has_exact_size_ = false;
  // A migration replaces the data on the MDT under the LAYOUT bit.
  if (!covers(inode_bit::dom | inode_bit::layout)) {
    covered_bits_ &= ~inode_bit::dom;
    dom_state_.reset();
  }
  if (reference_count_ == 0 && covered_bits_ == 0) {
    table_.budget_.remove(*this);
    evict();
  }
}

void Inode::evict() { table_.inodes_.erase(Fid(get_fid())); }

std::size_t Inode::get_size_bytes() const {
  std::size_t size_bytes = sizeof(Inode) + sizeof(lustre::ResourceState) + link_target.size() +
                           (acl_.size() * sizeof(AclEntry));
  if (data) size_bytes += data->get_size_bytes();
  if (dom_state_) size_bytes += sizeof(DomState) + dom_state_->bytes.size();
  if (directory_layout_) {
    size_bytes +=
        sizeof(DirectoryLayout) + (directory_layout_->stripes.size() * sizeof(DirectoryStripe));
  }
  if (!layout_) return size_bytes;
  for (const LayoutComponent& component : layout_->components) {
    size_bytes += sizeof(component) + (component.objects.size() * sizeof(StripeObject));
  }
  return size_bytes + sizeof(Layout);
}

void intrusive_ptr_add_ref(Inode* inode) {
  if (inode->reference_count_++ == 0) inode->table_.budget_.remove(*inode);
}

void intrusive_ptr_release(Inode* inode) {
  if (--inode->reference_count_ != 0) return;
  if (inode->covered_bits_ == 0) {
    inode->evict();
  } else {
    inode->table_.budget_.add(*inode, inode->get_size_bytes());
  }
}

InodeRef InodeTable::find(const Fid& fid) {
  const auto position = inodes_.find(fid);
  return position == inodes_.end() ? nullptr : &position->second;
}

Result<InodeRef> InodeTable::apply(lustre::MdtClient& mdt, lustre::InodeReply& reply) {
  const Fid& fid = reply.body.fid;
  InodeRef inode = &inodes_.try_emplace(fid, *this, mdt, fid).first->second;
  if (&inode->get_mdt() != &mdt) {
    return fail(Errc::protocol,
                std::format("MDTs {} and {} both claim {}", inode->get_mdt().get_index(),
                            mdt.get_index(), to_string(fid)));
  }
  return inode->apply(reply).transform([&] { return std::move(inode); });
}

}  // namespace ulnet::fs
