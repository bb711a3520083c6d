#include <functional>
#include <type_traits>
#include <ulnet/fs/file_system.hpp>

#include "fs/metadata/path_calls.hpp"
#include "fs/mount.hpp"
#include "fs/open_directory.hpp"
#include "fs/open_file.hpp"

namespace ulnet::fs {
namespace {

template <class T, class... Parameters>
using PathCall = Task<Result<T>> (*)(Metadata&, const Context&, Parameters...);

template <class T, class... Parameters>
Task<Result<T>> run_path_call(std::shared_ptr<Mount> mount, PathCall<T, Parameters...> function,
                              Context context, std::type_identity_t<Parameters>... arguments) {
  const auto call = mount->begin_call(context.stop);
  if (!call) co_return fail(call.error());
  context.stop = call->get_stop();
  co_return co_await function(mount->get_metadata(), context, std::move(arguments)...);
}

template <class T, class... Parameters>
Operation<T> make_operation(const std::shared_ptr<Mount>& mount,
                            PathCall<T, Parameters...> function, Context context,
                            std::type_identity_t<Parameters>... arguments) {
  return {mount->get_worker(),
          run_path_call(mount, function, std::move(context), std::move(arguments)...)};
}

Task<Result<File>> run_open(std::shared_ptr<Mount> mount, Context context, Location location,
                            OpenOptions options) {
  auto handle =
      co_await run_path_call(mount, path_calls::open, std::move(context), std::move(location));
  if (!handle) co_return fail(std::move(handle.error()));
  co_return make_file(mount, std::move(*handle), options);
}

Task<Result<Directory>> run_open_directory(std::shared_ptr<Mount> mount, Context context,
                                           Location location, DirectoryOptions options) {
  auto stream = co_await run_path_call(mount, path_calls::open_directory, std::move(context),
                                       std::move(location), options);
  if (!stream) co_return fail(std::move(stream.error()));
  co_return Directory(std::make_shared<OpenDirectory>(mount, std::move(*stream)));
}

Task<Result<Usage>> run_get_usage(std::shared_ptr<Mount> mount, std::stop_token stop) {
  co_return co_await mount->get_usage(std::move(stop));
}

Task<Result<Statistics>> run_get_statistics(std::shared_ptr<Mount> mount) {
  co_return mount->get_statistics();
}

Task<Result<void>> run_transition(std::shared_ptr<Mount> mount, Task<> (Mount::*transition)()) {
  co_await std::invoke(transition, *mount);
  co_return {};
}

}  // namespace

Operation<FileSystem> FileSystem::connect(Worker& worker, Context context, Address address,
                                          Options options) {
  const auto wrap = [](Task<Result<std::shared_ptr<Mount>>> task) -> Task<Result<FileSystem>> {
    auto mount = co_await task;
    if (!mount) co_return fail(std::move(mount.error()));
    co_return FileSystem(std::move(*mount));
  };
  return {worker,
          wrap(Mount::connect(worker, std::move(context), std::move(address), std::move(options)))};
}

FileSystem::~FileSystem() {
  if (!mount_) return;
  if (Worker::get_current() != nullptr) {
    disconnect().start({});
  } else {
    std::ignore = disconnect().wait();
  }
}

Worker& FileSystem::get_worker() const { return mount_->get_worker(); }

const Fid& FileSystem::get_root() const { return mount_->get_metadata().get_root(); }

const DefaultStriping& FileSystem::get_default_striping() const {
  return mount_->get_default_striping();
}

Operation<Fid> FileSystem::lookup(Context context, Location location) {
  return make_operation(mount_, path_calls::look_up, std::move(context), std::move(location));
}

Operation<Attributes> FileSystem::stat(Context context, Location location, AttributeMask mask) {
  return make_operation(mount_, path_calls::stat, std::move(context), std::move(location), mask);
}

Operation<void> FileSystem::check_access(Context context, Location location, unsigned permissions) {
  return make_operation(mount_, path_calls::check_access, std::move(context), std::move(location),
                        permissions);
}

Operation<std::string> FileSystem::read_link(Context context, Location location) {
  return make_operation(mount_, path_calls::read_link, std::move(context), std::move(location));
}

Operation<std::string> FileSystem::get_xattr(Context context, Location location, std::string name) {
  return make_operation(mount_, path_calls::get_xattr, std::move(context), std::move(location),
                        std::move(name));
}

Operation<std::vector<Xattr>> FileSystem::get_xattrs(Context context, Location location) {
  return make_operation(mount_, path_calls::get_xattrs, std::move(context), std::move(location));
}

Operation<Acl> FileSystem::get_acl(Context context, Location location, AclType type) {
  return make_operation(mount_, path_calls::get_acl, std::move(context), std::move(location), type);
}

Operation<Layout> FileSystem::get_layout(Context context, Location location) {
  return make_operation(mount_, path_calls::get_layout, std::move(context), std::move(location));
}

Operation<DirectoryLayout> FileSystem::get_directory_layout(Context context, Location location) {
  return make_operation(mount_, path_calls::get_directory_layout, std::move(context),
                        std::move(location));
}

Operation<File> FileSystem::open(Context context, Location location, OpenOptions options) {
  return {get_worker(), run_open(mount_, std::move(context), std::move(location), options)};
}

Operation<Directory> FileSystem::open_directory(Context context, Location location,
                                                DirectoryOptions options) {
  return {get_worker(),
          run_open_directory(mount_, std::move(context), std::move(location), options)};
}

Operation<Usage> FileSystem::get_usage(Context context) {
  return {get_worker(), run_get_usage(mount_, std::move(context.stop))};
}

Operation<Statistics> FileSystem::get_statistics() {
  return {get_worker(), run_get_statistics(mount_)};
}

Operation<void> FileSystem::suspend() {
  return {get_worker(), run_transition(mount_, &Mount::suspend)};
}

Operation<void> FileSystem::resume() {
  return {get_worker(), run_transition(mount_, &Mount::resume)};
}

Operation<void> FileSystem::disconnect() {
  return {get_worker(), run_transition(mount_, &Mount::disconnect)};
}

}  // namespace ulnet::fs
