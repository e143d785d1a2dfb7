import importlib.util
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest

from vakra_engine.retrieval.embedders import MINILM, Embedder, EmbedderUnavailable
from vakra_engine.retrieval.embedders.torch_process import TorchProcess

pytestmark = pytest.mark.skipif(
    importlib.util.find_spec("sentence_transformers") is None, reason="needs the torch extra"
)


def test_torch_gives_the_default_vectors_from_another_process_whose_death_is_reported():
    texts = ["How many boats?", "Ünïcode — 船", "tide and time " * 200]
    before = set(psutil.Process().children())
    with closing(TorchProcess(MINILM)) as model, closing(Embedder()) as default:
        np.testing.assert_allclose(model.encode(texts), default.embed(texts), atol=1e-5)
        assert "torch" not in sys.modules
        [worker] = set(psutil.Process().children()) - before
        worker.kill()
        with pytest.raises(EmbedderUnavailable, match="ended unexpectedly"):
            model.encode(texts)


def test_a_model_that_does_not_load_is_named(tmp_path):
    (tmp_path / "modules.json").write_text("broken")
    with closing(Embedder(str(tmp_path))) as embedder, pytest.raises(EmbedderUnavailable) as raised:
        embedder.embed(["x"])
    assert str(tmp_path) in str(raised.value)
    assert "JSONDecodeError" in str(raised.value)
