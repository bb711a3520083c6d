#include <format>

#include "fs/metadata/metadata.hpp"
#include "lustre/wire/directory_layout.hpp"
#include "lustre/wire/layout.hpp"

namespace ulnet::fs {

Task<Result<LayoutRef>> Metadata::get_layout(const Context& context, Inode& inode) {
  if (!inode.covers(inode_bit::layout) && !co_await inode.layout_gate.wait(context.stop)) {
    co_return fail_interrupted(inode);
  }
  if (LayoutRef layout = inode.get_cached_layout()) {
    inode.touch_lock(inode_bit::layout);
    co_return layout;
  }
  co_return co_await inode.layout_gate.run(fetch_layout(context, inode));
}

Task<Result<LayoutRef>> Metadata::fetch_layout(const Context& context, Inode& inode) {
  const auto reply = co_await inode.get_mdt().lock_layout(lustre::Caller(context), inode.get_fid());
  if (!reply) co_return fail(reply.error());
  co_return inode.apply_layout(reply->layout, reply->lock);
}

Task<Result<LayoutRef>> Metadata::restore(const Context& context, Inode& inode) {
  if (!co_await inode.layout_gate.wait(context.stop)) co_return fail_interrupted(inode);
  LayoutRef layout = inode.get_cached_layout();
  if (layout && !layout->is_released()) co_return layout;
  co_return co_await inode.layout_gate.run(wait_for_restore(context, inode));
}

Task<Result<LayoutRef>> Metadata::wait_for_restore(const Context& context, Inode& inode) {
  constexpr std::string_view failure = "the file is released, and HSM did not restore it";
  const auto requested =
      co_await inode.get_mdt().request_restore(lustre::Caller(context), inode.get_fid());
  if (!requested) {
    Error error = requested.error();
    error.message = std::format("{}: {}", failure, error.message);
    co_return fail(std::move(error));
  }
  if (options_.on_notice) {
    options_.on_notice(std::format("waiting for HSM to restore {}", to_string(inode.get_fid())));
  }
  auto layout = co_await fetch_layout(context, inode);
  if (layout && (*layout)->is_released()) co_return fail_with_errno(ENODATA, std::string(failure));
  co_return layout;
}

Task<Result<Layout>> Metadata::get_default_layout(const Context& context, Inode& directory) {
  const auto bytes =
      co_await directory.get_mdt().get_default_layout(lustre::Caller(context), directory.get_fid());
  co_return bytes.and_then(lustre::decode_default_layout);
}

Task<Result<DirectoryLayout>> Metadata::get_directory_layout(const Context& context,
                                                             Inode& directory) {
  // The default is covered by bits that a lookup does not always get, so it is never cached.
  const auto reply = co_await fetch(context, directory, lustre::Intent::lookup);
  if (!reply) co_return fail(reply.error());
  auto layout = lustre::decode_directory_layout(reply->layout);
  if (!layout) co_return layout;
  if (!layout->is_striped()) layout->mdt_index = directory.get_mdt().get_index();
  if (!reply->default_directory_layout.empty()) {
    auto default_layout = lustre::decode_default_directory_layout(reply->default_directory_layout);
    if (!default_layout) co_return fail(std::move(default_layout.error()));
    layout->default_layout = std::move(*default_layout);
  }
  for (DirectoryStripe& stripe : layout->stripes) {
    if (stripe.fid == Fid{}) continue;
    const auto mdt_index = co_await mdts_.locate_index(stripe.fid, context.stop);
    if (!mdt_index) co_return fail(mdt_index.error());
    stripe.mdt_index = *mdt_index;
  }
  co_return layout;
}

}  // namespace ulnet::fs
