"""Change values by hand, refusing any that would not load."""

import argparse

from tokcheck.cli.output import as_typed
from tokcheck.cli.reporting import add_output_arguments, add_report_arguments, print_report, report_options

_KEYS = """keys:
  eos=TOKEN             also bos, eot, eom, unk, sep, pad, mask and fim_*; a TOKEN is its text or id
  stops=TOKEN,TOKEN     every token that ends generation
  add_bos=false         also add_eos, add_space_prefix and ignore_merges
  pre=llama-bpe         how a BPE GGUF splits text
  chat_template=@FILE   or chat_template.NAME; @FILE reads the value from a file
  token.ID=TEXT         a token's text, as stored
  type.TOKEN=control    or normal, user_defined, unknown, unused, byte
  general.name=Tiny     any GGUF key; KEY:float32=1e6 gives the type of a new one
  config.json:KEY=1     any key of a folder's JSON files

An empty value deletes the key. With neither -o nor --in-place, the plan is printed."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = _KEYS, argparse.RawDescriptionHelpFormatter
    parser.add_argument("path", metavar="PATH", help="a model folder, GGUF or tokenizer file")
    parser.add_argument("assignments", metavar="KEY=VALUE", nargs="+", help="applied in this order")
    add_output_arguments(parser)
    add_report_arguments(parser, engines=False)


def run(arguments: argparse.Namespace) -> int:
    from tokcheck.api.fixing import set_values

    words, options = list(map(as_typed, arguments.assignments)), report_options(arguments)
    return print_report(set_values(arguments.path, words, arguments.output, arguments.in_place, **options), arguments)
