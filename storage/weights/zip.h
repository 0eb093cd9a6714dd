#pragma once

// Where the members of an uncompressed zip file lie, so that they can be read in place. Zip libraries hide that.

#include <map>

#include "storage/file.h"

namespace gptq {

struct ZipMember {
  Index header = 0;  ///< The offset of its local header.
  Index size = 0;
};

/// By name, from the central directory. Throws an InputError for a damaged file or a compressed member.
std::map<std::string, ZipMember> read_zip_directory(const Bytes& file);

/// The offset of the data that follows a local header.
Index zip_data_offset(const Bytes& file, Index header);

}  // namespace gptq
