"""Whatever a recipe's keys are set to, it loads and can be stored, or is refused in one line."""

from hypothesis import given, settings
from hypothesis import strategies as st

from unweather import UsageError
from unweather.training import Recipe, load_recipe
from unweather.training.recipe import OptimizerSettings, TaskSettings
from unweather.training.recipe_files import merge, parse_setting

KEYS = [
    *Recipe.model_fields,
    "every_task",
    *(f"optimizer.{key}" for key in OptimizerSettings.model_fields),
    *(f"tasks.noise.{key}" for key in TaskSettings.model_fields),
]
NUMBERS = ["0", "1", "2", "-1", "0.5", "1e9", "nan", "inf", "true", "false"]
TEXTS = ["", "noise", "rain+jpeg", "adamw", "雨", "~", "~nobody-at-all/a", "2027-01-01"]
GROUPS = ["[]", "[1, 2]", "['rain']", "[{}]", "[{ start = 1 }]", "{}", "{ l1 = 1 }", "{ a = {} }"]


@settings(max_examples=400)
@given(
    st.dictionaries(st.sampled_from(KEYS), st.sampled_from(NUMBERS + TEXTS + GROUPS), max_size=2)
)
def test_any_settings_give_a_recipe_or_one_line(texts):
    overrides = {}
    for key, text in texts.items():
        overrides = merge(overrides, parse_setting(f"{key}={text}"))
    try:
        recipe, message = load_recipe("quick", **overrides), None
    except UsageError as error:
        recipe, message = None, str(error)
    if recipe is None:
        assert message.startswith("quick: ")
        assert "\n" not in message
        return
    stored = recipe.model_dump_json()
    assert Recipe.model_validate_json(stored).model_dump_json() == stored
    for step in (0, recipe.steps - 1):
        assert 0 < recipe.rate_at(step) <= 1
        assert recipe.stage_at(step) in recipe.stages
