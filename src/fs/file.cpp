#include <ulnet/fs/file.hpp>

#include "fs/data/data_layer.hpp"
#include "fs/data/read_ahead.hpp"
#include "fs/open_file.hpp"

namespace ulnet::fs {

/// The state behind a File, which each of its calls shares. It is destroyed on the worker.
class OpenFile : base::Immovable {
 public:
  OpenFile(std::shared_ptr<Mount> mount, OpenHandle handle, const OpenOptions& options)
      : mount_(std::move(mount)),
        fid_(handle.get_inode().get_fid()),
        handle_(std::move(handle)),
        is_direct_(options.direct),
        read_ahead_(mount_->get_data().get_max_read_ahead_bytes()),
        prefetch_stop_(is_direct_ ? std::stop_source(std::nostopstate) : std::stop_source()) {}
  ~OpenFile() { prefetch_stop_.request_stop(); }

  static void destroy_on_worker(OpenFile* file) {
    std::unique_ptr<OpenFile> owner(file);
    Worker& worker = file->get_worker();
    if (!worker.is_current()) worker.post([owner = std::move(owner)] {});
  }

  [[nodiscard]] Worker& get_worker() const { return mount_->get_worker(); }
  [[nodiscard]] const Fid& get_fid() const { return fid_; }

  /// Awaits `(file->*function)(context, arguments...)` as a call in progress.
  template <class T, class... Arguments>
  static Task<Result<T>> run_call(std::shared_ptr<OpenFile> file, std::stop_token stop,
                                  Task<Result<T>> (OpenFile::*function)(const Context&,
                                                                        Arguments...),
                                  Arguments... arguments) {
    if (file->is_closed_) co_return fail_with_errno(EBADF);
    const auto call = file->mount_->begin_call(stop);
    if (!call) co_return fail(call.error());
    const Context context{file->handle_.get_credentials(), call->get_stop()};
    ++file->call_count_;
    Result<T> result = co_await (file.get()->*function)(context, arguments...);
    --file->call_count_;
    file->call_finished_.notify_all();
    co_return result;
  }

  Task<Result<std::size_t>> read(const Context& context, std::uint64_t offset,
                                 std::span<std::byte> buffer) {
    if (buffer.empty() || offset >= lustre::max_file_bytes) co_return 0;
    if (!handle_.is_open()) {
      if (auto opened = co_await handle_.ensure_open(context.stop); !opened) {
        co_return fail(std::move(opened.error()));
      }
    }
    buffer = buffer.first(std::min(buffer.size(), lustre::max_file_bytes - offset));
    FileRead request{.offset = offset, .buffer = buffer, .is_direct = is_direct_};
    if (!is_direct_) {
      request.prefetch_range = read_ahead_.record_read({offset, offset + buffer.size()});
      request.prefetch_stop = prefetch_stop_.get_token();
    }
    co_return co_await mount_->get_data().read(context, handle_.get_inode(), std::move(request));
  }

  Task<Result<std::uint64_t>> seek(const Context& context, std::uint64_t offset,
                                   SeekTarget target) {
    if (auto opened = co_await handle_.ensure_open(context.stop); !opened) {
      co_return fail(std::move(opened.error()));
    }
    co_return co_await mount_->get_data().seek(context, handle_.get_inode(), offset, target);
  }

  Task<Result<Attributes>> stat(const Context& context, AttributeMask mask) {
    return mount_->get_metadata().stat(context, handle_.get_inode(), mask);
  }

  Task<Result<void>> close(const Context& context) {
    is_closed_ = true;
    // This call counts too.
    while (call_count_ > 1) co_await call_finished_.wait();
    prefetch_stop_.request_stop();
    co_return co_await handle_.close(context.stop);
  }

 private:
  const std::shared_ptr<Mount> mount_;
  /// A copy that any thread may read.
  const Fid fid_;
  OpenHandle handle_;
  const bool is_direct_;
  ReadAhead read_ahead_;
  std::stop_source prefetch_stop_;

  bool is_closed_ = false;
  std::size_t call_count_ = 0;
  base::ConditionVariable call_finished_;
};

File make_file(std::shared_ptr<Mount> mount, OpenHandle handle, const OpenOptions& options) {
  auto file = std::make_unique<OpenFile>(std::move(mount), std::move(handle), options);
  return File(std::shared_ptr<OpenFile>(file.release(), &OpenFile::destroy_on_worker));
}

File::File(std::shared_ptr<OpenFile> open_file) : open_file_(std::move(open_file)) {}

File::~File() = default;

const Fid& File::get_fid() const { return open_file_->get_fid(); }

Operation<std::size_t> File::read(std::uint64_t offset, std::span<std::byte> buffer,
                                  std::stop_token stop) {
  return {open_file_->get_worker(),
          OpenFile::run_call(open_file_, std::move(stop), &OpenFile::read, offset, buffer)};
}

Operation<std::uint64_t> File::seek(std::uint64_t offset, SeekTarget target, std::stop_token stop) {
  return {open_file_->get_worker(),
          OpenFile::run_call(open_file_, std::move(stop), &OpenFile::seek, offset, target)};
}

Operation<Attributes> File::stat(AttributeMask mask, std::stop_token stop) {
  return {open_file_->get_worker(),
          OpenFile::run_call(open_file_, std::move(stop), &OpenFile::stat, mask)};
}

Operation<void> File::close() {
  return {open_file_->get_worker(), OpenFile::run_call(open_file_, {}, &OpenFile::close)};
}

}  // namespace ulnet::fs
