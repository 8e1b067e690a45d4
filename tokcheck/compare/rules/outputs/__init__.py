"""Rules about what two models compute, which need `--run`."""
