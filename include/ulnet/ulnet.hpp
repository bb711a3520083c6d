// All of ulnet's messaging API. Start with Node and Worker.
#pragma once

#include <ulnet/buffer_pool.hpp>
#include <ulnet/control.hpp>
#include <ulnet/error.hpp>
#include <ulnet/nid.hpp>
#include <ulnet/nid_range.hpp>
#include <ulnet/nid_resolver.hpp>
#include <ulnet/node.hpp>
#include <ulnet/region.hpp>
#include <ulnet/task.hpp>
#include <ulnet/timer.hpp>
#include <ulnet/worker.hpp>
