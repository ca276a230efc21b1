"""Run under an emulated CPU: scores bundles again, and names the kernel that matched."""

import sys
from pathlib import Path

import numpy as np

import shortlist
from shortlist.inputs.request import as_request

for path in Path(sys.argv[1]).glob("*.npz"):
    model, saved = shortlist.load(path.with_suffix("")), np.load(path)
    values, scores = saved["values"], saved["scores"]
    for size in 1, 17, 64, 300:
        for matrix in values[:size], np.asfortranarray(values[:size]):
            found = model.evaluate(as_request(matrix, raw=True)).values
            np.testing.assert_array_equal(found, scores[:size], path.stem)
    print(model.engine.kernel.isa.name)
