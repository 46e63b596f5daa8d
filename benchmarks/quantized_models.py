"""Static int8 models: float models of the zoo, as ONNX Runtime's quantizer writes them.

python benchmarks/quantized_models.py [NAME ...]  # writes them into ~/.cache/oxfuse-zoo
"""

import sys
from pathlib import Path
from typing import NamedTuple

import model_zoo

CALIBRATION_INPUTS = 2


class Recipe(NamedTuple):
    source: str
    form: str
    activations: str
    per_channel: bool


# QDQ with int8 activations is the quantizer's default. Its manual advises uint8 for QOperator.
RECIPES = {
    "resnet50-qoperator": Recipe("resnet50", "QOperator", "QUInt8", per_channel=True),
    "resnet50-qdq": Recipe("resnet50", "QDQ", "QUInt8", per_channel=True),
    "mobilenet-qdq": Recipe("mobilenet", "QDQ", "QInt8", per_channel=True),
    "vit-qdq": Recipe("vit", "QDQ", "QUInt8", per_channel=False),
}


def path(name: str) -> Path:
    """Its feeds are those of the recipe's `source`."""
    target = model_zoo.CACHE / name / "model.onnx"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        quantize(RECIPES[name], target)
    return target


def quantize(recipe: Recipe, target: Path) -> None:
    from onnxruntime import quantization

    class Inputs(quantization.CalibrationDataReader):
        seeds = iter(range(1, 1 + CALIBRATION_INPUTS))

        def get_next(self):
            return next((model_zoo.feeds(recipe.source, seed=seed) for seed in self.seeds), None)

    quantization.quantize_static(
        model_zoo.path(recipe.source),
        target,
        Inputs(),
        quant_format=quantization.QuantFormat[recipe.form],
        activation_type=quantization.QuantType[recipe.activations],
        weight_type=quantization.QuantType.QInt8,
        per_channel=recipe.per_channel,
    )


if __name__ == "__main__":
    for wanted in sys.argv[1:] or RECIPES:
        print(wanted, path(wanted))
