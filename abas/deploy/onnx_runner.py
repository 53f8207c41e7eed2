"""Classify images with the ONNX model beside this file: python predict.py [--budget F] IMAGE...

It needs onnxruntime, numpy and Pillow, and prints one line of JSON for each image.
"""

import argparse
import json
import os
from pathlib import Path


def main() -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports to its maker
    import numpy as np
    import onnxruntime
    from images import decode

    here = Path(__file__).parent
    card = json.loads((here / "model.json").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--budget", default="1", choices=card["thresholds"])
    arguments = parser.parse_args()

    session = onnxruntime.InferenceSession(here / "model.onnx", providers=["CPUExecutionProvider"])
    thresholds = np.array(card["thresholds"][arguments.budget], np.float32)
    for path in arguments.images:
        image = decode(path, card["preprocessing"]["resize"][0])
        logits, taken = session.run(None, {"image": image, "thresholds": thresholds})
        answer = {"path": str(path), "label": card["classes"][logits.argmax()], "exit": int(taken)}
        odds = np.exp(logits - logits.max(), dtype=float)
        print(json.dumps(answer | {"confidence": 1 / odds.sum()}))


if __name__ == "__main__":
    main()
