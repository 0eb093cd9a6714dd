#pragma once

// Where the members of a zip file lie, so that uncompressed ones can be read in place. Zip libraries hide that.

#include <map>

#include "storage/io/file.h"

namespace gptq {

struct ZipMember {
  Index header = 0;  ///< The offset of its local header.
  Index size = 0;
  bool is_compressed = false;
  Index checksum = 0;
};

/// The members by name, from the central directory. Throws an InputError for a damaged file.
std::map<std::string, ZipMember> read_zip_directory(const Bytes& file);

/// The offset of the data that follows a local header.
Index zip_data_offset(const Bytes& file, Index header);

/// One member of an archive in memory, of up to 256 MiB, checked against its CRC.
std::string unzip(std::string_view archive, const std::string& source, const std::string& member);

}  // namespace gptq
