- id: tokcheck
  name: tokcheck
  description: Check the tokenizer and metadata of each changed model
  entry: tokcheck pre-commit
  language: python
  # Sibling files form one tokenizer, so they must reach one process.
  require_serial: true
  files: |
    (?xi)(^|/)(
      (tokenizer|tokenizer_config|special_tokens_map|added_tokens|config|generation_config|chat_template|tekken|vocab)\.json
      | (tokenizer|spiece|sentencepiece\.bpe)\.model(\.v[^/]*)?
      | (merges|vocab)\.txt
      | chat_template\.jinja
      | additional_chat_templates/[^/]+\.jinja
      | [^/]+\.(gguf|tiktoken|safetensors)
    )$
