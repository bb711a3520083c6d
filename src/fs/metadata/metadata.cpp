#include "fs/metadata/metadata.hpp"

#include <format>
#include <ranges>

#include "fs/metadata/path_walk.hpp"
#include "lustre/lmv/stripes.hpp"

namespace ulnet::fs {
namespace {

/// Intent::lookup leaves out UPDATE for an inode that has changed recently, so the lock of a busy
/// directory survives the creation of files in it.
lustre::Intent choose_intent(std::uint64_t inode_bits) {
  return (inode_bits & inode_bit::update) != 0 ? lustre::Intent::getattr : lustre::Intent::lookup;
}

}  // namespace

Result<void> check_not_encrypted(const Inode& inode) {
  if ((inode.get_attributes().flags & lustre::encrypted_inode_flag) == 0) return {};
  return lustre::fail_encrypted();
}

std::unexpected<Error> fail_interrupted(const Inode& inode) {
  return fail(inode.get_mdt().get_target().client.add_target_name(
      {.code = Errc::cancelled, .message = "interrupted while waiting for a reply"}));
}

Metadata::Metadata(Worker& worker, lustre::TargetSet& targets, const Options& options,
                   const lustre::RootSquash& root_squash)
    : worker_(worker),
      options_(options),
      mdts_(targets),
      budget_(get_metadata_share(options.cache_bytes)),
      inodes_(budget_, root_squash) {}

Task<Result<void>> Metadata::connect_root(Context context, std::string subdirectory) {
  auto connected = co_await fetch_root(context, {});
  if (!connected || subdirectory.empty()) co_return connected;
  // The MDT resolves a subdirectory without permission checks, since only root can mount.
  const auto searched = co_await resolve_path(*this, context, subdirectory, lustre::Intent::lookup);
  if (has_errno(searched, EACCES)) {
    connected = fail(searched.error());
  } else {
    connected = co_await fetch_root(context, subdirectory);
  }
  if (!connected) {
    connected.error().message.insert(0, std::format("subdirectory {}: ", subdirectory));
  }
  co_return connected;
}

Task<Result<void>> Metadata::fetch_root(const Context& context, std::string subdirectory) {
  const auto mdt = co_await mdts_.connect(0, context.stop);
  if (!mdt) co_return fail(mdt.error());
  const auto root = co_await (*mdt)->get_root(lustre::Caller(context), std::move(subdirectory));
  co_return root.transform([this](const Fid& fid) { root_ = fid; });
}

Task<> Metadata::join() {
  co_await close_handles();
  co_await background_tasks_.join();
}

Task<Result<InodeRef>> Metadata::load(const Context& context, Fid fid, std::uint64_t inode_bits,
                                      bool is_stripe) {
  InodeRef inode = inodes_.find(fid);
  if (!inode) co_return co_await load_unknown(context, fid, choose_intent(inode_bits), is_stripe);
  const auto refreshed = co_await refresh(context, *inode, inode_bits, is_stripe);
  if (!refreshed) co_return fail(refreshed.error());
  co_return inode;
}

Task<Result<InodeRef>> Metadata::load_unknown(const Context& context, Fid fid,
                                              lustre::Intent intent, bool is_stripe) {
  const auto mdt = co_await mdts_.locate(fid, context.stop);
  if (!mdt) co_return fail(mdt.error());
  auto reply = co_await (*mdt)->get_inode(lustre::Caller(context), fid, intent, is_stripe);
  if (!reply) co_return fail(std::move(reply.error()));
  co_return inodes_.apply(**mdt, *reply);
}

Task<Result<void>> Metadata::refresh(const Context& context, Inode& inode, std::uint64_t inode_bits,
                                     bool is_stripe) {
  if (!inode.covers(inode_bits) && !co_await inode.attributes_gate.wait(context.stop)) {
    co_return fail_interrupted(inode);
  }
  if (inode.covers(inode_bits)) {
    inode.touch_lock(inode_bits);
    co_return {};
  }
  const auto reply = co_await inode.attributes_gate.run(
      fetch(context, inode, choose_intent(inode_bits), is_stripe));
  if (!reply) co_return fail(reply.error());
  co_return {};
}

Task<Result<lustre::InodeReply>> Metadata::fetch(const Context& context, Inode& inode,
                                                 lustre::Intent intent, bool is_stripe) {
  auto reply = co_await inode.get_mdt().get_inode(lustre::Caller(context), inode.get_fid(), intent,
                                                  is_stripe);
  if (!reply) co_return reply;
  if (auto applied = inode.apply(*reply); !applied) co_return fail(std::move(applied.error()));
  reply->lock = {};
  co_return reply;
}

Task<Result<std::vector<InodeRef>>> Metadata::load_stripes(const Context& context,
                                                           DirectoryLayoutRef layout) {
  std::vector<InodeRef> stripes(layout->stripes.size());
  const auto loaded = co_await base::for_each_concurrently(
      stripes.size(), options_.max_mdt_rpcs_in_flight, [&](std::size_t index) {
        return load_stripe(context, layout->stripes[index].fid, stripes[index]);
      });
  if (!loaded) co_return fail(loaded.error());
  std::erase(stripes, nullptr);
  if (stripes.empty()) co_return fail_with_errno(ENOENT);
  co_return stripes;
}

Task<Result<void>> Metadata::load_stripe(const Context& context, Fid fid, InodeRef& stripe) {
  auto inode = co_await load(context, fid, inode_bit::update, true);
  if (inode) stripe = std::move(*inode);
  if (inode || get_errno(inode.error()) == ENOENT) co_return {};
  co_return fail(std::move(inode.error()));
}

Task<Result<void>> Metadata::check_permission(const Context& context, Inode& inode,
                                              unsigned permissions) {
  auto refreshed = co_await refresh(context, inode, inode_bit::permissions);
  if (refreshed && !inode.permits(context.credentials, permissions)) {
    co_return fail_with_errno(EACCES);
  }
  co_return refreshed;
}

Task<Result<Attributes>> Metadata::stat(const Context& context, Inode& inode, AttributeMask mask) {
  if (mask == AttributeMask::all && inode.get_attributes().is_regular_file()) {
    auto attributes = co_await stat_file(context, inode);
    if (has_errno(attributes, ESTALE)) attributes = co_await stat_file(context, inode);
    co_return attributes;
  }
  const auto refreshed = co_await refresh(context, inode, attribute_bits);
  if (!refreshed) co_return fail(refreshed.error());
  Attributes attributes = inode.get_attributes();
  const DirectoryLayoutRef layout = inode.get_directory_layout();
  if (mask != AttributeMask::all || !layout || !layout->is_striped()) co_return attributes;

  const auto stripes = co_await load_stripes(context, layout);
  if (!stripes) co_return fail(stripes.error());
  lustre::merge_stripe_attributes(
      *stripes | std::views::transform(&Inode::get_attributes) | std::ranges::to<std::vector>(),
      attributes);
  co_return attributes;
}

Task<Result<Attributes>> Metadata::stat_file(const Context& context, Inode& inode) {
  // Only the MDT knows the size of a released file. It reports it even during a restore, when a
  // request for the layout would wait.
  const LayoutRef layout = inode.get_cached_layout();
  Attributes attributes = inode.get_attributes();
  if (inode.covers(attribute_bits) && layout &&
      (inode.has_exact_size() || !layout->is_released())) {
    inode.touch_lock(attribute_bits);
    if (inode.has_exact_size()) co_return attributes;
  } else {
    const auto reply = co_await fetch(context, inode, lustre::Intent::getattr);
    if (!reply) co_return fail(reply.error());
    attributes = inode.get_attributes();
    attributes.size_bytes = reply->body.size_bytes;
    attributes.block_count = reply->body.block_count;
    if (reply->body.has(lustre::valid::size)) co_return attributes;
  }
  const auto added = co_await data_source_->add_data_attributes(context, inode, attributes);
  if (!added) co_return fail(added.error());
  co_return attributes;
}

Task<Result<std::string>> Metadata::read_link(const Context& context, Inode& inode) {
  if (!inode.get_attributes().is_symbolic_link()) {
    co_return fail_with_errno(EINVAL, "not a symbolic link");
  }
  if (auto checked = check_not_encrypted(inode); !checked) co_return fail(checked.error());
  if (inode.link_target.empty()) {
    auto link_target = co_await inode.get_mdt().read_link(lustre::Caller(context), inode.get_fid());
    if (!link_target) co_return link_target;
    inode.link_target = std::move(*link_target);
  }
  co_return inode.link_target;
}

}  // namespace ulnet::fs
