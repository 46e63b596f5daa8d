"""Special functions under SciPy's names. `scipy.special` calls these when it is given our arrays."""

from oxfuse.frontend.functions import erf
from oxfuse.frontend.spellings import exp2, sinc
from oxfuse.frontend.vocabulary import public as _public
from oxfuse.ops import special as _special

__all__ = [
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "exp2",
    "expit",
    "log_ndtr",
    "logit",
    "ndtr",
    "sinc",
    "xlog1py",
    "xlogy",
]

entr = _public(_special.entr, __name__)
erfc = _public(_special.erfc, __name__)
erfcx = _public(_special.erfcx, __name__)
expit = _public(_special.expit, __name__)
log_ndtr = _public(_special.log_ndtr, __name__)
logit = _public(_special.logit, __name__)
ndtr = _public(_special.ndtr, __name__)
xlog1py = _public(_special.xlog1py, __name__)
xlogy = _public(_special.xlogy, __name__)
