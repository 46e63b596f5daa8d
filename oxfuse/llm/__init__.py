"""Language models whose text depends only on the weights, the prompt and the seed. See docs/llm.md."""

from importlib.util import find_spec

from oxfuse.numerics.mode import ieee_mode

for _library in "tokenizers", "jinja2":
    if find_spec(_library) is None:
        raise ModuleNotFoundError("language models need `pip install 'oxfuse[llm]'`", name=_library)

with ieee_mode():
    from oxfuse.llm.generation import Generation, Token
    from oxfuse.llm.model import LanguageModel, load

__all__ = ["Generation", "LanguageModel", "Token", "load"]
