// Prints llama.cpp's verdict on each ordered pair of the GGUFs named: a line for each target, a digit for each draft.
#include <cstdio>
#include <vector>

#include "llama.h"

bool common_speculative_are_compatible(const llama_model * target, const llama_model * draft);

int main(int argc, char ** argv) {
    llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    std::vector<llama_model *> models;
    for (int i = 1; i < argc; i++) {
        models.push_back(llama_model_load_from_file(argv[i], params));
        if (!models.back()) return 1;
    }
    for (auto * target : models) {
        std::printf("verdicts ");
        for (auto * draft : models) std::printf("%d", common_speculative_are_compatible(target, draft));
        std::printf("\n");
    }
}
