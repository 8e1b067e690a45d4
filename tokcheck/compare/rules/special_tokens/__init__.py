"""Rules about BOS, EOS, the other roles and the stop tokens."""
