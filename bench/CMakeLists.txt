add_library(gptq_random_model STATIC random_model.cpp)
target_link_libraries(gptq_random_model PUBLIC gptq_storage)

add_executable(gptq-dist-random-model random_model_main.cpp)
target_link_libraries(gptq-dist-random-model PRIVATE gptq_random_model)
