name: tokcheck
description: Find tokenizer and metadata faults in converted language models

inputs:
  paths:
    description: The models to check, one a line. Globs are allowed
    required: true
  reference:
    description: The model that they were made from. Without it, each is checked alone
    default: ""
  fail-on:
    description: The lowest severity that fails the step, if not the configured one
    default: ""
  config:
    description: A configuration file, if not the nearest one
    default: ""
  baseline:
    description: A saved JSON report. Only what is new fails the step
    default: ""
  format:
    description: github, text, json, sarif, markdown or html
    default: github
  output:
    description: A file for the report, instead of the log
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false

    - name: Install tokcheck
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -I -m venv "$RUNNER_TEMP/tokcheck"
        "$RUNNER_TEMP/tokcheck/bin/pip" install --quiet "$GITHUB_ACTION_PATH"

    # Inputs reach the script as variables only, so that none is ever parsed as shell.
    - name: Run tokcheck
      shell: bash
      env:
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_REFERENCE: ${{ inputs.reference }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_BASELINE: ${{ inputs.baseline }}
        INPUT_FORMAT: ${{ inputs.format }}
        INPUT_OUTPUT: ${{ inputs.output }}
      run: |
        words=(check)
        if [ -n "$INPUT_REFERENCE" ]; then words=(compare); fi
        words+=("--format=$INPUT_FORMAT")
        if [ -n "$INPUT_FAIL_ON" ]; then words+=("--fail-on=$INPUT_FAIL_ON"); fi
        if [ -n "$INPUT_CONFIG" ]; then words+=("--config=$INPUT_CONFIG"); fi
        if [ -n "$INPUT_BASELINE" ]; then words+=("--baseline=$INPUT_BASELINE"); fi
        words+=(--)
        if [ -n "$INPUT_REFERENCE" ]; then words+=("$INPUT_REFERENCE"); fi
        while IFS=$' \t\r' read -r path; do
          if [ -n "$path" ]; then words+=("$path"); fi
        done <<<"$INPUT_PATHS"
        if [ -n "$INPUT_OUTPUT" ]; then exec >"$INPUT_OUTPUT"; fi
        "$RUNNER_TEMP/tokcheck/bin/tokcheck" "${words[@]}"
