#include <cstdio>

#include "bench/random_model.h"

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: gptq-dist-random-model CONFIG.json FOLDER");
  gptq::write_random_model({gptq::parse_json<gptq::OrderedJson>(gptq::read_file(argv[1]), argv[1]), argv[1]}, argv[2]);
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 2;
}
