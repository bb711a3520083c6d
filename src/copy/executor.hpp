// A Destination whose operations block, and so run as jobs.
#pragma once

#include <variant>

#include "copy/destination.hpp"
#include "copy/job_queue.hpp"

namespace ulnet::copy {

class Executor : public base::Polymorphic {
 public:
  /// Sets `response`, at the latest in the next flush().
  virtual void submit(const Request& request, Response& response) = 0;
  /// Returns false if this and all later requests fail.
  virtual bool flush() = 0;
};

/// The thread that runs `jobs` must flush `executor` after each batch.
class BlockingDestination final : public Destination {
 public:
  BlockingDestination(JobQueue& jobs, Executor& executor) : jobs_(jobs), executor_(executor) {}

  Task<Response> execute(Request request) override {
    Response response;
    const auto submit = [&] { executor_.submit(request, response); };
    co_await JobQueue::Job(jobs_, submit, get_data_bytes(request));
    co_return response;
  }

 private:
  static std::size_t get_data_bytes(const Request& request) {
    if (const auto* const write = std::get_if<WriteData>(&request)) return write->data.size();
    const auto* const whole_file = std::get_if<WriteWholeFile>(&request);
    return whole_file != nullptr ? whole_file->data.size() : 0;
  }

  JobQueue& jobs_;
  Executor& executor_;
};

}  // namespace ulnet::copy
