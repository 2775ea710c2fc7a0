import pytest

import dgtune


def test_a_ray_client_address_is_refused_with_the_alternative(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:9")
    with pytest.raises(dgtune.InputError, match="ray job submit"):
        dgtune.run(dataset=toy, out=tmp_path, quiet=True)
