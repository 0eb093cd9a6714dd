// With the CPU as the device, the check before the work must find no fault. emulated_gpu_test.cpp plants some.

#include "tests/support/program.h"

namespace gptq::test {
namespace {

class SpotCheck : public WithProgram {
 protected:
  void expect_to_pass(const std::string& model, const std::string& options) const {
    const Outcome outcome = run(fmt::format("quantize '{}' --dry-run --check-device {}", model, options));
    EXPECT_EQ(outcome.code, 0) << model << ' ' << options << '\n' << outcome.log;
    EXPECT_THAT(outcome.log, testing::ContainsRegex("Checked [1-9][0-9]+ kinds of call")) << model << ' ' << options;
  }
};

TEST_F(SpotCheck, PassesForEveryFamily) {
  for (const auto& model : fs::directory_iterator(fixtures() / "models"))
    expect_to_pass(model.path(), "--samples 4 --seq-len 24 --bits 8");
}

TEST_F(SpotCheck, PassesForEveryKindOfJob) {
  for (const std::string options :
       {"--recipe best --asym --bits 2", "--recipe classic --act-order --bits 3", "--recipe rtn --group-size -1",
        "--scheme fp8", "--scheme w8a8 --activations tensor", "--sparsity 0.4 --target-bits 3.5", "--sparsity 2:4"})
    expect_to_pass("model", "--samples 9 --seq-len 200 " + options);
}

TEST_F(SpotCheck, LeavesTheResultAsItWas) {
  quantize("unchecked");
  quantize("checked", "--check-device");
  EXPECT_TRUE(weights_of("checked") == weights_of("unchecked"));
}

}  // namespace
}  // namespace gptq::test
