import pytest
from helpers import save, save_pairs, scene
from runs import PAIRS, RECIPE


@pytest.fixture
def recipe(tmp_path):
    for seed in range(4):
        save(tmp_path / "photos" / f"{seed}.png", scene(seed, 100, 120))
    (tmp_path / "recipe.toml").write_text(RECIPE)
    return tmp_path / "recipe.toml"


@pytest.fixture
def paired(tmp_path):
    save_pairs(tmp_path / "train", range(20, 28))
    save_pairs(tmp_path / "check", [1, 2, 10])
    (tmp_path / "pairs.toml").write_text(PAIRS)
    return tmp_path / "pairs.toml"
