import gc

import pytest

from grid_perception.core.heap import pause_garbage_collection


def test_garbage_collection_resumes_after_outermost_pause_despite_exception():
    with pytest.raises(KeyError), pause_garbage_collection():
        with pause_garbage_collection():
            pass
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled()
