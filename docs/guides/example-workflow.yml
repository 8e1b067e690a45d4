name: tokcheck

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  tokcheck:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          lfs: true
          persist-credentials: false
      # Replace OWNER and COMMIT with where your copy of tokcheck lives.
      - uses: OWNER/tokcheck@COMMIT
        with:
          reference: model
          fail-on: warning
          paths: |
            quants/*.gguf
