import numpy as np
import pytest
import torch

from unweather import losses, ops

ALL = [losses.log_mse, losses.charbonnier, losses.correlation, losses.hog]


@pytest.mark.parametrize("loss", losses.BY_NAME.values(), ids=list(losses.BY_NAME))
@pytest.mark.parametrize("precision", [torch.float32, torch.float16])
@pytest.mark.parametrize("channels", [1, 3])
def test_flat_black_gives_a_finite_loss_and_gradient(loss, precision, channels):
    black = torch.zeros(2, channels, 16, 19, dtype=precision, requires_grad=True)
    value = loss(black, torch.zeros_like(black))
    value.backward()
    assert value.isfinite()
    assert black.grad.isfinite().all()


@pytest.mark.parametrize("loss", ALL)
def test_gradients_are_right_and_the_truth_scores_best(loss):
    restored, clean = torch.rand(2, 1, 3, 8, 8, dtype=torch.float64)
    assert torch.autograd.gradcheck(loss, (restored.requires_grad_(), clean), fast_mode=True)
    assert loss(clean, clean) < loss(restored, clean)


@pytest.mark.parametrize("loss", ALL)
def test_images_of_different_shapes_are_refused(loss):
    with pytest.raises(ValueError, match="cannot compare"):
        loss(torch.rand(2, 3, 8, 8), torch.rand(2, 1, 8, 8))


def test_values_follow_the_formulas():
    a, b = torch.rand(2, 1, 3, 8, 8, dtype=torch.float64)
    r = np.corrcoef(a.flatten(), b.flatten())[0, 1]
    assert losses.correlation(a, b).item() == pytest.approx((1 - r) / 2, abs=1e-6)
    assert losses.charbonnier(a + 0.3, a, epsilon=0.4).item() == pytest.approx(0.5)


def test_only_the_published_descriptor_confuses_the_diagonals():
    steps = torch.arange(24.0)
    rising, falling = ((steps + sign * steps[:, None])[None, None] for sign in (1, -1))

    def middle(image, **options):
        return ops.hog_descriptor(image, **options)[0, :, 1, 1]

    assert (middle(rising).argmax(), middle(falling).argmax()) == (2, 7)
    torch.testing.assert_close(middle(rising, published=True), middle(falling, published=True))


def test_only_overshoot_that_clipping_mends_is_forgiven():
    restored, clean = torch.tensor([1.2, 1.2, -0.1, 0.1]), torch.tensor([1, 0.9, 0, 0])
    assert torch.equal(losses.forgive_overshoot(restored, clean), torch.tensor([1, 1.2, 0, 0.1]))
