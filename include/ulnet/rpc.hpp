// Remote procedure calls in Lustre's wire format, PtlRPC. Start with Method, Client and Service.
#pragma once

#include <ulnet/rpc/client.hpp>
#include <ulnet/rpc/method.hpp>
#include <ulnet/rpc/request_set.hpp>
#include <ulnet/rpc/service.hpp>
#include <ulnet/ulnet.hpp>
