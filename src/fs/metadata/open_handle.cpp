#include "fs/metadata/open_handle.hpp"

#include <unistd.h>

#include "fs/metadata/metadata.hpp"

namespace ulnet::fs {

Task<Result<lustre::MdtHandle>> open_inode(const Context& context, Inode& inode) {
  auto reply = co_await inode.get_mdt().get_inode(inode.make_caller(context, R_OK), inode.get_fid(),
                                                  lustre::Intent::open);
  if (!reply) co_return fail(std::move(reply.error()));
  co_return inode.apply(*reply).transform([&] { return std::move(reply->handle); });
}

Task<Result<void>> OpenHandle::ensure_open(std::stop_token stop) {
  if (!is_open() && !co_await inode_->open_gate.wait(stop)) co_return fail_interrupted(*inode_);
  if (is_open()) co_return {};
  const Context context{.credentials = credentials_, .stop = std::move(stop)};
  auto handle = co_await inode_->open_gate.run(open_inode(context, *inode_));
  if (has_errno(handle, ENOENT)) {
    co_return fail_with_errno(ESTALE, "the file was removed while this client had no connection");
  }
  if (!handle) co_return fail(std::move(handle.error()));
  handle_ = std::move(*handle);
  co_return {};
}

}  // namespace ulnet::fs
