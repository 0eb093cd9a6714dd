find_package(Boost 1.74 REQUIRED CONFIG)
find_package(CURL 7.85 REQUIRED)
find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(ZLIB REQUIRED)
find_package(Parquet CONFIG QUIET)
pkg_check_modules(SENTENCEPIECE REQUIRED IMPORTED_TARGET sentencepiece)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

add_library(gptq_storage STATIC
  digest.cpp file.cpp folder_lock.cpp model_files.cpp
  corpus/chats.cpp corpus/corpus.cpp corpus/data_sets.cpp corpus/lines.cpp corpus/records.cpp
  corpus/protocols.cpp corpus/test_text.cpp corpus/token_stream.cpp corpus/tokenizer_files.cpp corpus/windows.cpp
  hub/download.cpp hub/http.cpp hub/hub.cpp hub/snapshot.cpp
  output/checkpoint.cpp output/hdf5_file.cpp output/job_record.cpp output/manifest.cpp output/model_writer.cpp
  output/side_files.cpp
  weights/compressed_tensors_format.cpp weights/compressed_tensors_groups.cpp
  weights/gptq_format.cpp weights/model_weights.cpp weights/packed_format.cpp
  weights/pickle.cpp weights/pytorch.cpp weights/safetensors.cpp
  weights/tensor_info.cpp weights/tensor_store.cpp weights/zip.cpp)
target_link_libraries(gptq_storage
  PUBLIC gptq_model spdlog::spdlog Threads::Threads
  PRIVATE Boost::headers CURL::libcurl hdf5::hdf5 OpenSSL::Crypto ZLIB::ZLIB PkgConfig::SENTENCEPIECE PkgConfig::XXHASH)

set(GPTQ_HAS_PARQUET ${Parquet_FOUND} PARENT_SCOPE)
if(Parquet_FOUND)
  target_sources(gptq_storage PRIVATE corpus/parquet.cpp)
  target_link_libraries(gptq_storage PRIVATE Parquet::parquet_shared)
  target_compile_definitions(gptq_storage INTERFACE GPTQ_READS_PARQUET)
else()
  target_sources(gptq_storage PRIVATE corpus/no_parquet.cpp)
endif()
