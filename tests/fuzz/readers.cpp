#include "tests/fuzz/readers.h"

#include "kernels/core/error.h"
#include "model/tokenizer/tokenizer.h"
#include "storage/tensors/pytorch.h"
#include "storage/tensors/safetensors.h"
#include "storage/tensors/zip.h"

namespace gptq::test {
namespace {

class BytesInMemory final : public Bytes {
 public:
  explicit BytesInMemory(std::string_view contents) : contents_(contents) {}

  [[nodiscard]] std::string name() const override { return "input"; }
  [[nodiscard]] Index size() const override { return std::ssize(contents_); }
  void read(Index offset, std::span<std::byte> target) const override {
    std::ranges::copy(bytes_of(contents_).subspan(offset, target.size()), target.begin());
  }

 private:
  std::string_view contents_;
};

void read_tensors(const Bytes& file, const TensorTable& tensors) {
  for (const auto& [name, tensor] : tensors) {
    const Index start = tensor.offset + (tensor.zip_header ? zip_data_offset(file, *tensor.zip_header) : 0);
    const std::string bytes = tensor.strides.empty()
                                  ? file.read_string(start, tensor.bytes)
                                  : in_row_major_order(tensor, file.read_string(start, stored_extent(tensor).value()));
    if (std::ssize(bytes) != tensor_bytes(tensor.dtype, tensor.shape))
      throw Error("'{}' does not have its shape's size", name);
  }
}

}  // namespace

bool try_to_read(std::string_view contents) {
  const BytesInMemory file(contents);
  try {
    if (contents.starts_with("{\"")) {
      static_cast<void>(
          Tokenizer::parse(contents, "input").encode("It's 1234567 naïve 量子 <mask> <|end|>x \n\n aaaaaaaa!?"));
    } else if (contents.starts_with("PK") || contents.starts_with("\x80\x02")) {
      read_tensors(file, read_pytorch_header(file));
    } else {
      read_tensors(file, read_safetensors_header(file));
    }
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace gptq::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  gptq::test::try_to_read({reinterpret_cast<const char*>(data), size});
  return 0;
}
