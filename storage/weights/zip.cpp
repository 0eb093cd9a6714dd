#include "storage/weights/zip.h"

#include <utility>

#include "kernels/error.h"

// The offsets are those of PKWARE's APPNOTE.TXT, section 4.3.

namespace gptq {
namespace {

constexpr Index kInZip64 = 0xFFFFFFFF;  // stands for a number that needs 64 bits
constexpr Index kLargestDirectory = 64 * kMiB;

/// Fields of one of the file's records, never read past its end.
class Record {
 public:
  Record(const Bytes& file, std::string_view bytes) : file_(file), bytes_(bytes) {}

  [[nodiscard]] std::string_view text(Index offset, Index length) const {
    require(offset >= 0 && offset + length <= std::ssize(bytes_));
    return bytes_.substr(offset, length);
  }
  [[nodiscard]] Index number(Index offset, Index length) const {
    const Index value = little_endian(text(offset, length));
    require(value >= 0 && value < Index{1} << 56);
    return value;
  }
  void require(bool condition) const {
    if (!condition) throw InputError("{} is cut short or damaged: its zip directory cannot be read", file_.name());
  }

 private:
  const Bytes& file_;
  std::string_view bytes_;
};

Range find_directory(const Bytes& file) {
  const Index reach = std::min<Index>(file.size(), 65535 + 128);  // the longest comment, and the records before it
  const std::string bytes = file.read_string(file.size() - reach, reach);
  const Record tail(file, bytes);
  const auto end = static_cast<Index>(bytes.rfind("PK\x05\x06"));
  tail.require(end >= 0);
  if (end < 20 || tail.text(end - 20, 4) != "PK\x06\x07")
    return {tail.number(end + 16, 4), tail.number(end + 16, 4) + tail.number(end + 12, 4)};
  const Index end64 = tail.number(end - 12, 8) - (file.size() - reach);
  tail.require(tail.text(end64, 4) == "PK\x06\x06");
  return {tail.number(end64 + 48, 8), tail.number(end64 + 48, 8) + tail.number(end64 + 40, 8)};
}

/// The Zip64 extra field has just those of the numbers that did not fit, in this order.
void widen(const Record& extras, Index length, std::initializer_list<Index*> numbers) {
  for (Index field = 0; field + 4 <= length; field += 4 + extras.number(field + 2, 2)) {
    if (extras.number(field, 2) != 1) continue;
    Index next = field + 4;
    for (Index* number : numbers) {
      if (*number == kInZip64) *number = extras.number(std::exchange(next, next + 8), 8);
    }
  }
}

}  // namespace

std::map<std::string, ZipMember> read_zip_directory(const Bytes& file) {
  const Range place = find_directory(file);
  Record(file, {}).require(place.size() <= kLargestDirectory);
  const std::string bytes = file.read_string(place.begin, place.size());
  const Record directory(file, bytes);

  std::map<std::string, ZipMember> members;
  for (Index at = 0; at < place.size();) {
    directory.require(directory.text(at, 4) == "PK\x01\x02");
    const Index name_length = directory.number(at + 28, 2);
    const Index extra_length = directory.number(at + 30, 2);
    const std::string name(directory.text(at + 46, name_length));
    ZipMember member{directory.number(at + 42, 4), directory.number(at + 24, 4)};
    Index stored_size = directory.number(at + 20, 4);
    widen({file, directory.text(at + 46 + name_length, extra_length)}, extra_length,
          {&member.size, &stored_size, &member.header});
    if (directory.number(at + 10, 2) != 0)
      throw InputError("{}: '{:.200}' is compressed, which torch.save never does", file.name(), name);
    directory.require(member.header + member.size <= place.begin);
    members[name] = member;
    at += 46 + name_length + extra_length + directory.number(at + 32, 2);
  }
  return members;
}

Index zip_data_offset(const Bytes& file, Index header) {
  const std::string bytes = file.read_string(header, 30);
  const Record local(file, bytes);
  local.require(local.text(0, 4) == "PK\x03\x04");
  return header + 30 + local.number(26, 2) + local.number(28, 2);
}

}  // namespace gptq
