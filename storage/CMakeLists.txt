find_package(Boost 1.74 REQUIRED CONFIG)
find_package(CURL 7.85 REQUIRED)
find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(ZLIB REQUIRED)
find_package(Parquet CONFIG QUIET)
pkg_check_modules(SENTENCEPIECE REQUIRED IMPORTED_TARGET sentencepiece)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET libxxhash)

add_library(gptq_storage STATIC
  checkpoint/checkpoint.cpp checkpoint/hdf5_file.cpp checkpoint/job_record.cpp
  corpus/chats.cpp corpus/corpus.cpp corpus/data_sets.cpp corpus/lines.cpp corpus/protocols.cpp
  corpus/ranked_tokens.cpp corpus/records.cpp corpus/test_text.cpp corpus/token_stream.cpp corpus/tokenizer_files.cpp
  corpus/windows.cpp
  export/manifest.cpp export/model_writer.cpp export/side_files.cpp
  formats/compressed_tensors_format.cpp formats/compressed_tensors_groups.cpp formats/decoded_source.cpp
  formats/gptq_format.cpp formats/packed_format.cpp
  hub/download.cpp hub/http.cpp hub/hub.cpp hub/snapshot.cpp
  io/digest.cpp io/file.cpp io/folder_lock.cpp io/model_files.cpp
  tensors/encoding.cpp tensors/model_weights.cpp tensors/pickle.cpp tensors/pytorch.cpp tensors/safetensors.cpp
  tensors/stored_matrix.cpp tensors/tensor_info.cpp tensors/tensor_names.cpp tensors/tensor_store.cpp tensors/zip.cpp)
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
