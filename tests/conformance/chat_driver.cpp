// Renders chats with llama.cpp's own library, making the calls that llama-server makes, in the same order.
// The vocabulary comes from the GGUF named in the first argument. Each line of input is {"template", "requests"}, and
// each line of output is {"refused"} if the server would not start, or {"thinking", "caps", "results"}.
#include "chat.h"
#include "llama.h"
#include "log.h"

#include <iostream>

using json = common_json;

// The output must be JSON even if a template cuts a character in two.
static std::string hex(const std::string & text) {
    std::string out;
    for (unsigned char byte : text) {
        out += "0123456789abcdef"[byte >> 4];
        out += "0123456789abcdef"[byte & 15];
    }
    return out;
}

// As oaicompat_chat_params_parse does under --no-prefill-assistant, with the default that common/arg.cpp adds.
static std::string render(const common_chat_templates * templates, const json & request, bool thinking) {
    common_chat_templates_inputs inputs;
    inputs.messages              = common_chat_msgs_parse_oaicompat(request.at("messages"));
    inputs.tools                 = common_chat_tools_parse_oaicompat(request.at("tools"));
    inputs.add_generation_prompt = request.at("add_generation_prompt").get<bool>();
    inputs.reasoning_format      = COMMON_REASONING_FORMAT_DEEPSEEK;
    inputs.enable_thinking       = thinking;
    inputs.chat_template_kwargs["preserve_reasoning"] = "true";
    for (const auto & item : request.at("chat_template_kwargs").items()) {
        inputs.chat_template_kwargs[item.key()] = item.value().dump();
    }
    return common_chat_templates_apply(templates, inputs).prompt.str();
}

static json serve(const llama_model * model, const json & job) {
    auto templates = common_chat_templates_init(model, job.at("template").get<std::string>());
    bool thinking  = common_chat_templates_support_enable_thinking(templates.get());
    json results   = json::array();
    for (const auto & request : job.at("requests")) {
        json result = json::object();
        try {
            result["prompt"] = hex(render(templates.get(), request, thinking));
        } catch (const std::exception & error) {
            result["error"] = hex(error.what());
        }
        results.push_back(result);
    }
    return json{{"thinking", thinking}, {"caps", common_chat_templates_get_caps(templates.get())}, {"results", results}};
}

int main(int, char ** arguments) {
    common_log_set_verbosity_thold(-1);
    llama_model_params params = llama_model_default_params();
    params.vocab_only         = true;
    const llama_model * model = llama_model_load_from_file(arguments[1], params);
    if (!model) {
        return 1;
    }
    for (std::string line; std::getline(std::cin, line);) {
        json job = json::parse(line);
        try {
            std::cout << serve(model, job).dump() << std::endl;
        } catch (const std::exception & error) {
            std::cout << json{{"refused", hex(error.what())}}.dump() << std::endl;
        }
    }
}
