#include "storage/tensors/zip.h"

#include <utility>

#include <zlib.h>

#include "kernels/core/error.h"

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

class InMemory final : public Bytes {
 public:
  InMemory(std::string_view contents, std::string name) : contents_(contents), name_(std::move(name)) {}

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] Index size() const override { return std::ssize(contents_); }
  void read(Index offset, std::span<std::byte> target) const override {
    std::ranges::copy(bytes_of(contents_.substr(offset, target.size())), target.begin());
  }

 private:
  std::string_view contents_;
  std::string name_;
};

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
    member.is_compressed = directory.number(at + 10, 2) != 0;
    member.checksum = directory.number(at + 16, 4);
    directory.require(member.header + (member.is_compressed ? stored_size : member.size) <= place.begin);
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

std::string unzip(std::string_view archive, const std::string& source, const std::string& member) {
  const InMemory file(archive, source);
  const auto members = read_zip_directory(file);
  if (!members.contains(member) || members.at(member).size > 256 * kMiB)
    throw InputError("{} has no usable {}", source, member);
  const ZipMember& found = members.at(member);
  std::string stored(archive.substr(std::min(zip_data_offset(file, found.header), file.size())));
  std::string contents = found.is_compressed ? std::string(found.size, '\0') : stored.substr(0, found.size);
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(stored.data()),
                  .avail_in = static_cast<uInt>(stored.size()),
                  .next_out = reinterpret_cast<Bytef*>(contents.data()),
                  .avail_out = static_cast<uInt>(contents.size())};
  if (found.is_compressed && inflateInit2(&stream, -MAX_WBITS) == Z_OK) {
    inflate(&stream, Z_FINISH);
    inflateEnd(&stream);
  }
  if (static_cast<Index>(crc32_z(0, reinterpret_cast<const Bytef*>(contents.data()), contents.size())) !=
      found.checksum)
    throw InputError("{} is damaged", source);
  return contents;
}

}  // namespace gptq
