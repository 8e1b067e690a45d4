"""Prints what `--run` measures for healthy quants, for the table in docs/contributing/measurements.md.

Usage: quantization_costs.py FOLDER CANDIDATE...
"""

import sys
from pathlib import Path

import tokcheck

if __name__ == "__main__":
    for pair in tokcheck.compare(*sys.argv[1:], run=True).pairs:
        found = pair.run.short
        top = "" if found.top_token_agreement is None else f"{found.top_token_agreement:.0%}"
        layers = f"{max(found.layer_errors):.3f} ({found.layer_limit:.2f})" if found.layer_errors else ""
        cells = (Path(pair.candidate).stem, f"{pair.run.bits:.1f}", f"{found.divergence:.4f} ({found.expected:.2g})")
        print("|", " | ".join([*cells, top, layers, pair.run.answer]), "|")
