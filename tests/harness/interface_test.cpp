// What kernels and plug-ins that are already built rely on. A struct may only grow at its end.
#include <gtest/gtest.h>

#include <cstddef>
#include <initializer_list>

#include "kvgate/device.h"
#include "kvgate/kernel.h"

namespace kvgate::harness {
namespace {

// Where the last of these members ends, or -1 unless each directly follows the one before.
template <class Struct, class... Types>
std::ptrdiff_t end_of(Types Struct::*... members) {
  const Struct object{};
  const auto offset = [&](const auto* address) {
    return reinterpret_cast<const char*>(address) - reinterpret_cast<const char*>(&object);
  };
  std::ptrdiff_t end = 0;
  const auto follows = [&](const auto* member) {
    const auto padding = offset(member) - end;
    end = offset(member + 1);
    return padding >= 0 && padding < static_cast<std::ptrdiff_t>(alignof(decltype(*member)));
  };
  return (follows(&(object.*members)) && ...) ? end : -1;
}

void expect_numbered_from_zero(std::initializer_list<int> values) {
  for (int number = 0; const int value : values) EXPECT_EQ(value, number++);
}

TEST(Interface, MembersOfVersion1KeepTheirPlaces) {
  using Plugin = kvgate_device_plugin;
  EXPECT_EQ(end_of(&kvgate_tensor::size, &kvgate_tensor::name, &kvgate_tensor::data,
                   &kvgate_tensor::host_data, &kvgate_tensor::dtype, &kvgate_tensor::device_type,
                   &kvgate_tensor::device, &kvgate_tensor::rank, &kvgate_tensor::shape,
                   &kvgate_tensor::strides),
            176);
  EXPECT_EQ(end_of(&kvgate_scalar::size, &kvgate_scalar::name, &kvgate_scalar::type,
                   &kvgate_scalar::integer, &kvgate_scalar::real, &kvgate_scalar::text),
            48);
  EXPECT_EQ(
      end_of(&kvgate_host::size, &kvgate_host::context, &kvgate_host::allocate, &kvgate_host::free,
             &kvgate_host::copy, &kvgate_host::current_device, &kvgate_host::set_current_device,
             &kvgate_host::side_stream, &kvgate_host::enqueue, &kvgate_host::record_event,
             &kvgate_host::wait_event, &kvgate_host::synchronize, &kvgate_host::return_output),
      104);
  EXPECT_EQ(end_of(&kvgate_call::size, &kvgate_call::op, &kvgate_call::features,
                   &kvgate_call::tensors, &kvgate_call::tensor_count, &kvgate_call::scalars,
                   &kvgate_call::scalar_count, &kvgate_call::stream, &kvgate_call::workspace,
                   &kvgate_call::workspace_bytes, &kvgate_call::host),
            88);
  EXPECT_EQ(end_of(&kvgate_reply::size, &kvgate_reply::message, &kvgate_reply::argument,
                   &kvgate_reply::declaration, &kvgate_reply::workspace_bytes),
            40);
  EXPECT_EQ(end_of(&kvgate_kernel::size, &kvgate_kernel::name, &kvgate_kernel::op,
                   &kvgate_kernel::device_type, &kvgate_kernel::version, &kvgate_kernel::features,
                   &kvgate_kernel::declaration, &kvgate_kernel::context, &kvgate_kernel::setup,
                   &kvgate_kernel::teardown, &kvgate_kernel::query, &kvgate_kernel::plan,
                   &kvgate_kernel::run),
            104);
  EXPECT_EQ(end_of(&kvgate_library::size, &kvgate_library::interface_version,
                   &kvgate_library::kernels, &kvgate_library::kernel_count),
            32);
  EXPECT_EQ(
      end_of(&Plugin::size, &Plugin::interface_version, &Plugin::device_type, &Plugin::open,
             &Plugin::last_error, &Plugin::facts, &Plugin::readings, &Plugin::free_bytes,
             &Plugin::granule, &Plugin::reserve, &Plugin::release, &Plugin::map, &Plugin::unmap,
             &Plugin::protect, &Plugin::allocate_pinned, &Plugin::free_pinned,
             &Plugin::create_stream, &Plugin::copy, &Plugin::fill, &Plugin::read_through,
             &Plugin::enqueue, &Plugin::record_event, &Plugin::wait_event, &Plugin::free_event,
             &Plugin::synchronize, &Plugin::begin_capture, &Plugin::end_capture,
             &Plugin::launch_graph, &Plugin::free_graph, &Plugin::measure),
      232);
  EXPECT_EQ(end_of(&kvgate_reply::size, &kvgate_reply::argument, &kvgate_reply::message), -1);
}

TEST(Interface, EnumeratorsOfVersion1KeepTheirNumbers) {
  expect_numbered_from_zero({KVGATE_OK, KVGATE_UNSUPPORTED, KVGATE_REFUSED, KVGATE_FAILED});
  expect_numbered_from_zero({KVGATE_F32, KVGATE_F16, KVGATE_BF16, KVGATE_E4M3, KVGATE_E5M2,
                             KVGATE_E4M3_FNUZ, KVGATE_I32, KVGATE_I64, KVGATE_U8});
  expect_numbered_from_zero({KVGATE_CPU, KVGATE_CUDA, KVGATE_PLUGIN});
  expect_numbered_from_zero({KVGATE_INTEGER, KVGATE_REAL, KVGATE_TEXT});
  expect_numbered_from_zero({KVGATE_DEVICE_OK, KVGATE_DEVICE_UNABLE, KVGATE_DEVICE_LOST});
  expect_numbered_from_zero({KVGATE_NO_ACCESS, KVGATE_READ, KVGATE_READ_WRITE});
}

}  // namespace
}  // namespace kvgate::harness
