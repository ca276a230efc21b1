"""Adds new videos to a running server, from raw rows like those that it was trained on."""

import argparse
import os
from pathlib import Path

import numpy as np

import shortlist
from shortlist.recipes.scripts import run_script

if __name__ == "__main__":
    run_script(__file__)

from .prepare import add_content_options, read_items


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, required=True, metavar="DIR", help="Has video_features_basic*."
    )
    add_content_options(parser)
    parser.add_argument("--server", default="127.0.0.1:8001", metavar="HOST:PORT")
    args = parser.parse_args()
    items = read_items(args.data, np.empty(0, np.int64), args.content, args.content_file)
    with shortlist.Client(args.server, token=os.environ.get("SHORTLIST_TOKEN")) as client:
        client.upsert(items=items)
    print(f"items added or replaced: {len(items['item_id']):,}")
