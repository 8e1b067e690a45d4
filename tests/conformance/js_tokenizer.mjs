// npm's @huggingface/tokenizers behind `--command`. The arguments are the package's folder and a model's.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [packages, model] = process.argv.slice(2);
const { Tokenizer } = createRequire(`${packages}/`)("@huggingface/tokenizers");
const read = (name) => JSON.parse(readFileSync(`${model}/${name}`, "utf8"));
const tokenizer = new Tokenizer(read("tokenizer.json"), read("tokenizer_config.json"));

for await (const line of createInterface({ input: process.stdin })) {
  const { text, add_special } = JSON.parse(line);
  console.log(JSON.stringify(tokenizer.encode(text, { add_special_tokens: add_special }).ids));
}
