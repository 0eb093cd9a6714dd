#include <arrow/api.h>
#include <parquet/arrow/reader.h>

#include "kernels/core/error.h"
#include "storage/corpus/records.h"

namespace gptq {
namespace {

constexpr Index kRowsAtOnce = 256;

/// An Arrow value as JSON. Null for the types that no calibration record needs.
Json as_json(const arrow::Scalar& value) {
  const arrow::Type::type type = value.type->id();
  if (!value.is_valid) return nullptr;
  if (arrow::is_string(type)) return static_cast<const arrow::BaseBinaryScalar&>(value).view();
  if (arrow::is_integer(type) || type == arrow::Type::BOOL) return Json::parse(value.ToString());
  Json json;
  if (arrow::is_list(type)) {
    const arrow::Array& items = *static_cast<const arrow::BaseListScalar&>(value).value;
    json = Json::array();
    for (Index i = 0; i < items.length(); ++i) json.push_back(as_json(*items.GetScalar(i).ValueOrDie()));
  } else if (type == arrow::Type::STRUCT) {
    const arrow::ScalarVector& fields = static_cast<const arrow::StructScalar&>(value).value;
    json = Json::object();
    for (int i = 0; i < value.type->num_fields(); ++i) {
      if (fields[i]->is_valid) json[value.type->field(i)->name()] = as_json(*fields[i]);
    }
  }
  return json;
}

class ParquetFile final : public Records {
 public:
  explicit ParquetFile(const fs::path& path) : path_(path) {
    parquet::ReaderProperties streaming;
    streaming.enable_buffered_stream();  // a row group can be gigabytes
    parquet::ArrowReaderProperties in_batches;
    in_batches.set_batch_size(kRowsAtOnce);
    in_batches.set_pre_buffer(false);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.OpenFile(path, false, streaming));
    check(builder.properties(in_batches)->Build(&file_));
    check(file_->GetRecordBatchReader().Value(&batches_));
  }

  std::optional<Json> next() override {
    while (!batch_ || row_ == batch_->num_rows()) {
      check(batches_->ReadNext(&batch_));
      if (!batch_) return std::nullopt;
      check(batch_->ValidateFull());  // also that text is UTF-8
      row_ = 0;
    }
    Json record = Json::object();
    for (int i = 0; i < batch_->num_columns(); ++i)
      record[batch_->column_name(i)] = as_json(*batch_->column(i)->GetScalar(row_).ValueOrDie());
    ++row_;
    ++number_;
    return record;
  }

  [[nodiscard]] std::string place() const override { return fmt::format("{}, row {}", path_, number_); }

 private:
  void check(const arrow::Status& status) const {
    if (!status.ok()) throw InputError("{}: {}", path_, status.message());
  }

  fs::path path_;
  std::unique_ptr<parquet::arrow::FileReader> file_;
  std::unique_ptr<arrow::RecordBatchReader> batches_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  Index row_ = 0;
  Index number_ = 0;
};

}  // namespace

std::unique_ptr<Records> open_parquet(const fs::path& path) {
  return std::make_unique<ParquetFile>(path);
}

}  // namespace gptq
