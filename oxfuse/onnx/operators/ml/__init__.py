"""The domain `ai.onnx.ml`: classical models, and the preparation of their features."""

from oxfuse.numerics.mode import ieee_mode

with ieee_mode():
    from oxfuse.onnx.operators.ml import features as features
    from oxfuse.onnx.operators.ml import linear as linear
    from oxfuse.onnx.operators.ml import maps as maps
    from oxfuse.onnx.operators.ml import svm as svm
    from oxfuse.onnx.operators.ml import trees as trees
