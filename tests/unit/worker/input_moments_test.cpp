#include "worker/quantize/input_moments.h"

#include "coordinator/job/read_ahead.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/files.h"

namespace gptq::test {
namespace {

class FirstTokens : public testing::Test {
 protected:
  FirstTokens() { backend_->reserve(64 * kMiB); }

  /// The first row of the Hessian of one of the first layer's stages, all of which read the embeddings here.
  std::vector<float> hessian_row(const Samples& samples, std::size_t stage_index, float first_token_weight) {
    const Worker worker{*backend_, alone_};
    HiddenStates states(worker, weights_.model(), DType::f32, samples, {}, {.precision = Precision::exact});
    states.embed(weights_.layout().type, *open_feed(*backend_, &weights_), std::nullopt);
    const Stage stage = weights_.model().stages(0).at(stage_index);
    std::vector<float> vectors(stage.vector_count());
    weights_.read_vectors(stage, view_of(vectors));
    return backend_->values_of(
        sum_hessian(states, stage, {backend_->copy_of(view_of(vectors))}, first_token_weight).top(1));
  }

  std::unique_ptr<Backend> backend_ = make_cpu_backend(1);
  Communicator alone_;
  std::unique_ptr<ModelFiles> files_ = open_model(fixtures() / "models/mistral", "");
  ModelWeights weights_{*files_, read_config(*files_)};
};

TEST_F(FirstTokens, CountAsAShareOfTheirSampleInAttentionsHessian) {
  const Samples samples{{3, 4, 5, 6, 7, 8}, {9, 4, 4, 1, 2, 7}, {11, 3}};
  Samples repeated = samples;  // each first token once more for every two tokens of its sample
  repeated.append_range(Samples{{3}, {3}, {3}, {9}, {9}, {9}, {11}});
  const auto is_near = [](const std::vector<float>& row) { return testing::Pointwise(testing::FloatNear(1e-4), row); };
  EXPECT_THAT(hessian_row(samples, 0, 0.5), is_near(hessian_row(repeated, 0, 0)));
  EXPECT_THAT(hessian_row(samples, 0, 0), Not(is_near(hessian_row(repeated, 0, 0))));
}

TEST_F(FirstTokens, CountLikeAnyOtherInTheMlp) {
  const Samples samples{{3, 4, 5, 6, 7, 8}, {11, 3}};
  EXPECT_EQ(hessian_row(samples, 2, 0.5), hessian_row(samples, 2, 0));
}

}  // namespace
}  // namespace gptq::test
