// Handlers that are written against XLA's own C++ header, as published extensions are.
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;
using Out = ffi::ResultBuffer<ffi::F32>;

static ffi::Error Affine(Floats x, Out y, ffi::Dictionary all, float scale, std::string_view why,
                         ffi::Span<const int32_t> shifts) {
  if (x.element_count() && x.typed_data()[0] < 0) return ffi::Error::InvalidArgument(std::string(why));
  int64_t width = x.dimensions().back();
  double extra = *all.get<ffi::Dictionary>("nested")->get<double>("extra");
  for (size_t i = 0; i < x.element_count(); i++)
    y->typed_data()[i] = x.typed_data()[i] * scale + shifts[i % width] + extra;
  return ffi::Error::Success();
}
static ffi::Error AffineByName(Floats x, Out y, ffi::Dictionary all) {
  auto scale = all.get<float>("scale");
  if (scale.has_error()) return scale.error();
  return Affine(x, y, all, *scale, *all.get<std::string_view>("why"),
                *all.get<ffi::Span<const int32_t>>("shifts"));
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(affine, AffineByName, ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>().Attrs());

static ffi::Future NumberLater(Floats x, Out y) {
  ffi::Promise promise;
  ffi::Future future(promise);
  bool is_shared = x.typed_data() == y->typed_data();
  std::thread([promise, y, is_shared]() mutable {
    for (size_t i = 0; i < y->element_count(); i++) y->typed_data()[i] += i;
    is_shared ? promise.SetAvailable() : promise.SetError(ffi::Error::Internal("not aliased"));
  }).detach();
  return future;
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(number_later, NumberLater, ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>());

struct Counter {
  static ffi::TypeId id;
  float count;
};
ffi::TypeId Counter::id = {};
static ffi::TypeInfo counter_info = ffi::MakeTypeInfo<Counter>();
extern "C" void *counter_type(int info) { return info ? (void *)&counter_info : (void *)&Counter::id; }

static ffi::ErrorOr<std::unique_ptr<Counter>> Start() { return std::make_unique<Counter>(Counter{10}); }
static ffi::Error Count(Counter *counter, Out y) {
  *y->typed_data() = ++counter->count;
  return ffi::Error::Success();
}
XLA_FFI_DEFINE_HANDLER_SYMBOL(start, Start, ffi::Ffi::BindInstantiate());
XLA_FFI_DEFINE_HANDLER_SYMBOL(count, Count, ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Ret<Floats>());
