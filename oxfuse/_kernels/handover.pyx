"""Makes a run's results the caller's own. In Python this would take a quarter of a small model's run."""

import numpy as np

cdef type ndarray = np.ndarray


def handed_over(list results, arrays, donated, tuple sequences):
    """The results out of their boxes. Each shares memory with nothing, unless it is a donated array.

    `donated` numbers some of the input `arrays`. A value of one of the types `sequences` becomes a list.
    """
    cdef set given_up = {id_of(arrays[i]) for i in donated}
    cdef set seen = {id_of(array) for array in arrays}
    if given_up:
        seen -= given_up
    return [own(result, seen, given_up, sequences) for result in results]


cdef inline size_t id_of(value) noexcept:
    return <size_t><void*>value


cdef own(result, set seen, set given_up, tuple sequences):
    if isinstance(result, dict):
        return (<dict>result).copy() if type(result) is dict else dict(result)
    if type(result) in sequences:
        return [own(item, seen, given_up, sequences) for item in result]
    if not isinstance(result, ndarray):
        return result
    if result.dtype.names:  # Only a box has a field.
        return own(result.item()[0], seen, given_up, sequences)
    flags, number = result.flags, id_of(result)
    if number in seen or not ((flags.owndata and flags.carray) or number in given_up):
        return result.copy()
    seen.add(number)
    return result
