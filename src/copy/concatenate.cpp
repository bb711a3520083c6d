#include "copy/concatenate.hpp"

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>

#include "copy/reader.hpp"

namespace ulnet::copy {
namespace {

constexpr ReadBudget::Limits concatenation_limits{.chunk_bytes = std::size_t{1} << 20U,
                                                  .total_bytes = std::size_t{16} << 20U};

class Concatenation {
 public:
  Concatenation(fs::Context context, JobQueue& jobs, ConcatenationOutput output)
      : context_(std::move(context)), jobs_(jobs), output_(std::move(output)) {}

  Task<> run(std::span<const Source> sources) {
    std::deque<std::shared_ptr<Input>> inputs;
    while ((!sources.empty() || !inputs.empty()) && !context_.stop.stop_requested()) {
      while (!sources.empty() && inputs.size() < max_concurrent_file_count) {
        opens_.spawn(open(inputs.emplace_back(std::make_shared<Input>(sources.front()))));
        sources = sources.subspan(1);
      }
      while (inputs.front()->is_opening) co_await opened_.wait();
      co_await start_reads(std::move(inputs.front()));
      inputs.pop_front();
    }
    co_await opens_.join();
    co_await reader_.join();
  }

 private:
  struct Input {
    const Source& source;
    bool is_opening = true;
    Result<fs::File> file = fail(Error{});
    /// A read has failed or was short, so the later ones must not be written.
    bool has_ended = false;
  };

  Task<> open(std::shared_ptr<Input> input) {
    const Source& source = input->source;
    input->file = co_await source.file_system->open(context_, source.path, {.direct = true});
    // Caches the size. It may change before the file's turn comes, so start_reads() asks again.
    if (input->file) std::ignore = co_await stat(*input->file);
    input->is_opening = false;
    opened_.notify_all();
  }

  fs::Operation<fs::Attributes> stat(fs::File& file) {
    return file.stat(fs::AttributeMask::all, context_.stop);
  }

  Task<> start_reads(std::shared_ptr<Input> input) {
    Result<fs::Attributes> attributes;
    if (input->file) attributes = co_await stat(*input->file);
    if (!input->file || !attributes) {
      co_await reader_.join();
      co_return co_await report(*input, input->file ? attributes.error() : input->file.error());
    }
    for (std::uint64_t offset = 0;
         offset < attributes->size_bytes && !input->has_ended && !context_.stop.stop_requested();
         offset += budget_.get_chunk_bytes()) {
      const auto size_bytes =
          std::min<std::uint64_t>(attributes->size_bytes - offset, budget_.get_chunk_bytes());
      co_await reader_.start(*input->file, offset, size_bytes,
                             std::bind_front(&Concatenation::write, this, input, size_bytes));
    }
  }

  Task<> write(std::shared_ptr<Input> input, std::size_t expected_bytes,
               Result<std::span<const std::byte>> data) {
    if (input->has_ended) co_return;
    input->has_ended = !data || data->size() < expected_bytes;
    if (!data) co_return co_await report(*input, data.error());
    co_await JobQueue::Job(jobs_, [&] { output_.write(*data); }, data->size());
  }

  Task<> report(const Input& input, const Error& error) {
    if (context_.stop.stop_requested()) co_return;
    co_await JobQueue::Job(jobs_, [&] { output_.report_error(input.source, error); });
  }

  fs::Context context_;
  JobQueue& jobs_;
  ConcatenationOutput output_;
  ReadBudget budget_{*Worker::get_current(), concatenation_limits, context_.stop};
  OrderedReader reader_{budget_, context_.stop};
  base::TaskGroup opens_;
  base::ConditionVariable opened_;
};

}  // namespace

Task<> concatenate(fs::Context context, std::span<const Source> sources, JobQueue& jobs,
                   ConcatenationOutput output) {
  Concatenation concatenation(std::move(context), jobs, std::move(output));
  co_await concatenation.run(sources);
}

}  // namespace ulnet::copy
