#include "storage/checkpoint/hdf5_file.h"

#include <hdf5.h>

#include <cerrno>
#include <system_error>

namespace gptq {
namespace {

using Extent = std::array<hsize_t, 2>;

Extent extent_of(Index rows, Index cols) {
  return {static_cast<hsize_t>(rows), static_cast<hsize_t>(cols)};
}

std::mutex& library_mutex() {
  static std::mutex mutex;
  return mutex;
}

}  // namespace

class Hdf5File::Handle {
 public:
  explicit Handle(hid_t id) : id_(id) {}
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }
  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor): passed to every HDF5 call

 private:
  hid_t id_;
};

template <class Result>
Result Hdf5File::check(Result result) const {
  if (result >= 0) return result;
  if (writing_)
    throw Error("cannot write {}: {}", path_, errno == 0 ? "HDF5 failed" : std::generic_category().message(errno));
  throw DamagedFile("{} is damaged", path_);
}

Hdf5File::Handle Hdf5File::own(hid_t id) const {
  return Handle(check(id));
}

Hdf5File::Hdf5File(const fs::path& path, bool writing) : lock_(library_mutex()), path_(path), writing_(writing) {
  H5dont_atexit();  // its clean-up crashes on a file that a full disk kept it from closing
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  const Handle access = own(H5Pcreate(H5P_FILE_ACCESS));
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110));  // the first to checksum all its metadata
  check(H5Pset_file_locking(access, false, true));  // a file has one writer, and flock fails on some clusters
  check(H5Pset_cache(access, 0, 1, 0, 1));          // with no chunk cache, the call that fails to write says so
  const Handle creation = own(H5Pcreate(H5P_FILE_CREATE));
  check(H5Pset_obj_track_times(creation, false));
  errno = 0;
  file_ = check(writing ? H5Fcreate(path.c_str(), H5F_ACC_TRUNC, creation, access)
                        : H5Fopen(path.c_str(), H5F_ACC_RDONLY, access));
}

Hdf5File::Hdf5File(Hdf5File&& other) noexcept
    : lock_(std::move(other.lock_)),
      path_(std::move(other.path_)),
      writing_(other.writing_),
      file_(std::exchange(other.file_, -1)) {}

Hdf5File::~Hdf5File() {
  if (file_ >= 0) H5Fclose(file_);
}

Hdf5File Hdf5File::open(const fs::path& path) {
  File::open(path);  // so that a missing permission is not taken for damage
  return {path, false};
}

void Hdf5File::close() {
  check(H5Fclose(std::exchange(file_, -1)));
}

// The string has a fixed length, which keeps it inside the checksummed header.
void Hdf5File::write_text(const std::string& name, const std::string& text) {
  const Handle type = own(H5Tcopy(H5T_C_S1));
  check(H5Tset_size(type, text.size() + 1));
  check(H5Tset_cset(type, H5T_CSET_UTF8));
  const Handle attribute =
      own(H5Acreate2(file_, name.c_str(), type, own(H5Screate(H5S_SCALAR)), H5P_DEFAULT, H5P_DEFAULT));
  check(H5Awrite(attribute, type, text.c_str()));
}

std::string Hdf5File::read_text(const std::string& name) const {
  const Handle attribute = own(H5Aopen(file_, name.c_str(), H5P_DEFAULT));
  std::string text(H5Aget_storage_size(attribute), '\0');
  check(H5Aread(attribute, own(H5Aget_type(attribute)), text.data()));
  return text.substr(0, text.find('\0'));
}

Hdf5File::Handle Hdf5File::element_type(DType type) const {
  if (type == DType::i32) return own(H5Tcopy(H5T_STD_I32LE));
  if (type == DType::f32) return own(H5Tcopy(H5T_IEEE_F32LE));
  // HDF5 has no 16-bit floats, so they are described field by field. h5py reads f16 as float16, and widens bf16.
  const std::size_t mantissa = type == DType::f16 ? 10 : 7;
  Handle half = own(H5Tcopy(H5T_IEEE_F32LE));
  check(H5Tset_fields(half, 15, mantissa, 15 - mantissa, 0, mantissa));
  check(H5Tset_size(half, 2));
  check(H5Tset_ebias(half, type == DType::f16 ? 15 : 127));
  return half;
}

Hdf5File::Handle Hdf5File::memory_space(HostView matrix) const {
  Handle space = own(H5Screate_simple(2, extent_of(matrix.rows, matrix.stride).data(), nullptr));
  check(H5Sselect_hyperslab(space, H5S_SELECT_SET, Extent{}.data(), nullptr, extent_of(matrix.rows, matrix.cols).data(),
                            nullptr));
  return space;
}

void Hdf5File::write_matrix(const std::string& name, HostView matrix) {
  if (matrix.empty()) return;
  const Index chunks = ceil_div(matrix.bytes(), kMiB);
  const Extent chunk = chunks <= matrix.rows ? extent_of(ceil_div(matrix.rows, chunks), matrix.cols)
                                             : extent_of(1, ceil_div(matrix.size(), chunks));
  const Handle layout = own(H5Pcreate(H5P_DATASET_CREATE));
  check(H5Pset_chunk(layout, 2, chunk.data()));
  check(H5Pset_fletcher32(layout));
  check(H5Pset_obj_track_times(layout, false));

  const Handle type = element_type(matrix.type);
  const Handle space = own(H5Screate_simple(2, extent_of(matrix.rows, matrix.cols).data(), nullptr));
  const Handle dataset = own(H5Dcreate2(file_, name.c_str(), type, space, H5P_DEFAULT, layout, H5P_DEFAULT));
  check(H5Dwrite(dataset, type, memory_space(matrix), H5S_ALL, H5P_DEFAULT, matrix.data));
}

std::array<Index, 2> Hdf5File::shape_of(const Handle& dataset) const {
  const Handle space = own(H5Dget_space(dataset));
  Extent extent{};
  check(H5Sget_simple_extent_ndims(space) == 2 ? H5Sget_simple_extent_dims(space, extent.data(), nullptr) : -1);
  return {static_cast<Index>(extent[0]), static_cast<Index>(extent[1])};
}

void Hdf5File::read_matrix(const std::string& name, HostView target) const {
  if (target.empty()) return;
  const Handle dataset = own(H5Dopen2(file_, name.c_str(), H5P_DEFAULT));
  if (shape_of(dataset) != std::array{target.rows, target.cols})
    throw DamagedFile("{}: '{}' has the wrong shape", path_, name);
  check(H5Dread(dataset, element_type(target.type), memory_space(target), H5S_ALL, H5P_DEFAULT, target.data));
}

Index Hdf5File::columns_of(const std::string& name) const {
  if (check(H5Lexists(file_, name.c_str(), H5P_DEFAULT)) == 0) return 0;
  return shape_of(own(H5Dopen2(file_, name.c_str(), H5P_DEFAULT)))[1];
}

}  // namespace gptq
