// The work of `cat`: reads files in order, with many opens and reads in flight.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <ulnet/fs/file_system.hpp>
#include <vector>

#include "copy/job_queue.hpp"
#include "copy/source.hpp"

namespace ulnet::copy {

/// The functions run as jobs, in the order of the output.
struct ConcatenationOutput {
  std::function<void(std::span<const std::byte>)> write;
  std::function<void(const Source&, const Error&)> report_error;
};

/// Runs on the worker of `jobs`. Continues with the next source after an error.
Task<> concatenate(fs::Context context, std::span<const Source> sources, JobQueue& jobs,
                   ConcatenationOutput output);

}  // namespace ulnet::copy
