import copy
import gc
import inspect
import pickle

import pytest
import torch
import torch.nn.functional as F
from helpers import randomised
from hosts import HOSTS, Encoder, SwinLike, output_of, vit, window_transformer
from torch import nn

import unweather
from unweather import inject, ops
from unweather.inject import interception
from unweather.inject.guide import _stride_of_host
from unweather.layers import HogAttention, biased_attention, swin
from unweather.layers.hog_bias import FORMS
from unweather.layers.swin import SwinBlock

every_host = pytest.mark.parametrize("host", HOSTS)


def pictures(dtype=torch.float32):
    return torch.rand(2, 3, 16, 24, dtype=dtype)


def injected(host, trained=True, **options):
    make, told = HOSTS[host]
    model = make().eval()
    unweather.inject_hog(model, **told | options)
    for prior in inject.hog_layers(model).values() if trained else ():
        randomised(prior, 0.02 if prior.form == "smooth" else 1)
    return model


def prior_gradients(model, output):
    (output.float() * torch.randn_like(output.float())).sum().backward()
    return [next(prior.parameters()).grad for prior in inject.hog_layers(model).values()]


@every_host
@pytest.mark.parametrize("form", FORMS)
def test_nothing_changes_at_insertion_but_the_prior_gets_a_gradient(host, form):
    make, told = HOSTS[host]
    model, x = make().eval(), pictures()
    before, weights = output_of(model, x), copy.deepcopy(model.state_dict())
    with torch.no_grad():
        inferred = output_of(model, x)
    names = unweather.inject_hog(model, form=form, **told)

    assert len(names) == (1 if host == "multihead" else 2)
    torch.testing.assert_close({key: model.state_dict()[key] for key in weights}, weights)
    with torch.no_grad():
        torch.testing.assert_close(output_of(model, x), inferred, rtol=1e-6, atol=1e-6)
    after = output_of(model, x)
    torch.testing.assert_close(after, before, rtol=0, atol=1e-6)
    assert all(gradient.abs().max() > 0 for gradient in prior_gradients(model, after))


@every_host
@pytest.mark.parametrize("guide", ["image", "features"])
def test_a_trained_prior_acts_alike_with_and_without_gradients(host, guide):
    model, x = injected(host, guide=guide).double(), pictures(torch.float64)
    guided = output_of(model, x)
    with torch.no_grad():
        torch.testing.assert_close(output_of(model, x), guided)
        inject.remove_hog(model)
        assert (output_of(model, x) - guided).abs().max() > 1e-6


@every_host
@pytest.mark.parametrize("form", FORMS)
@torch.no_grad()
def test_the_kernels_change_no_bit_at_insertion_and_agree_with_pytorch_after(host, form):
    (make, told), x = HOSTS[host], pictures()
    model, trained = make().eval(), injected(host, form=form)
    with ops.fast_kernels(False):
        wanted = output_of(trained, x)
    with ops.fast_kernels():
        torch.testing.assert_close(output_of(trained, x), wanted)
        before = output_of(model, x)
        unweather.inject_hog(model, form=form, **told)
        # PyTorch's own layers leave their fused path.
        exact = not any(isinstance(m, nn.MultiheadAttention) for m in model.modules())
        torch.testing.assert_close(output_of(model, x), before, rtol=0, atol=0 if exact else 2e-6)


@every_host
def test_it_works_under_autocast(host):
    model = injected(host)
    with torch.autocast("cpu", torch.bfloat16):
        output = output_of(model, pictures())
    assert all(g.isfinite().all() and g.any() for g in prior_gradients(model, output))


@every_host
def test_it_compiles_to_one_graph(host):
    torch.compiler.reset()
    model, x = injected(host), pictures()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    output = output_of(compiled, x)
    torch.testing.assert_close(output, output_of(model, x))
    assert all(gradient.any() for gradient in prior_gradients(model, output))
    x = pictures()
    torch.testing.assert_close(output_of(compiled, x), output_of(model, x))


@every_host
def test_it_trains_under_distributed_data_parallel(host, tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", world_size=1, rank=0)
    try:
        model = injected(host, trained=False).train()
        shared = nn.parallel.DistributedDataParallel(model)
        for _ in range(2):  # the second step fails if a parameter was left out of the first
            assert all(g.any() for g in prior_gradients(model, output_of(shared, pictures())))
    finally:
        # A wrapper that outlives its group can deadlock with the group's threads as it is freed.
        shared = None
        gc.collect()
        torch.distributed.destroy_process_group()


@every_host
def test_it_is_removed_saved_alone_and_attached_again(host, tmp_path):
    model, x = injected(host, form="learned", radius=3), pictures()
    guided, arguments = output_of(model, x), list(inspect.signature(model.forward).parameters)
    inject.save_hog(model, tmp_path / "prior")
    names = inject.remove_hog(model)
    assert model.state_dict().keys() == HOSTS[host][0]().state_dict().keys()
    assert not any("forward" in vars(module) for module in model.modules())
    assert list(inspect.signature(model.forward).parameters) == arguments
    assert inject.load_hog(model, tmp_path / "prior") == names
    assert torch.equal(output_of(model, x), guided)


@every_host
def test_a_copy_has_a_prior_of_its_own(host):
    model, x = injected(host), pictures()
    copies, guided = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))], output_of(model, x)
    randomised(model, 1)
    assert all(torch.equal(output_of(each, x), guided) for each in copies)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("shift", "size"), [(0, (8, 8)), (1, (8, 12)), (3, (7, 10))])
def test_the_prior_is_shifted_cut_and_masked_as_the_tokens_are(form, shift, size):
    ours = randomised(HogAttention(8, 2, 4, shift=shift, form=form), 0.3).double()
    host = SwinBlock(8, 2, 4, shift, 1).double()
    host.qkv, host.project, host.norm = ours.qkv, ours.project, nn.Identity()
    host.feed_forward[-1] = nn.Threshold(torch.inf, 0)
    unweather.inject_hog(host, form=form)
    host.hog_prior.load_state_dict(ours.prior.state_dict())
    x, image = torch.randn(2, 8, *size).double(), torch.rand(2, 3, *size).double()
    with inject.guided_by(image):
        torch.testing.assert_close(
            host(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), x + ours(x, image)
        )


@pytest.mark.parametrize("host", ["window-transformer", "swin-like"])
def test_inference_a_few_windows_at_a_time_equals_the_whole(host, monkeypatch):
    monkeypatch.setattr(swin, "_CACHED_SCORES", 2600)
    monkeypatch.setattr(interception, "_SCORES_AT_ONCE", 2600)
    model, x = randomised(injected(host)).double(), pictures(torch.float64)
    with torch.no_grad():
        in_parts = model(x)
    torch.testing.assert_close(in_parts, model(x))


def test_a_host_that_pads_has_its_guide_padded_alike():
    model, x = injected("window-transformer").double(), torch.rand(1, 3, 13, 18).double()
    torch.testing.assert_close(model(x), model(F.pad(x, (0, 2, 0, 3), "reflect"))[..., :13, :18])


def test_the_codes_are_computed_once_for_each_image_and_scale(monkeypatch):
    model, calls, describe = injected("swin-like", layers=1), [], unweather.ops.hog_features
    monkeypatch.setattr(unweather.ops, "hog_features", lambda *a: calls.append(a) or describe(*a))
    model(pictures())
    assert len(calls) == 1


def test_class_tokens_get_no_bias():
    model, x = vit("eager").eval(), pictures()
    before = model(x, output_attentions=True).attentions[0]
    unweather.inject_hog(model, form="learned")
    randomised(next(iter(inject.hog_layers(model).values())), 1)
    after = model(x, output_attentions=True).attentions[0]
    torch.testing.assert_close(after[:, :, 0], before[:, :, 0])
    assert (after[:, :, 1:] - before[:, :, 1:]).abs().max() > 0.01


def test_global_attention_in_parts_equals_the_whole(monkeypatch):
    model, x = injected("vit").double(), pictures(torch.float64)
    whole = output_of(model, x)
    monkeypatch.setattr(biased_attention, "_BIAS_VALUES", 100)
    torch.testing.assert_close(output_of(model, x), whole)


def test_checkpointed_layers_get_the_guide_of_their_own_call():
    model, batches, gradients = injected("swin-like"), [pictures(), pictures()], []
    for model.checkpoints in (False, True):
        model.zero_grad()
        sum(model(x).square().sum() for x in batches).backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    torch.testing.assert_close(*gradients)
    with pytest.raises(unweather.UsageError, match="guided_by"):
        model.blocks[0](torch.rand(2, 16 * 24, 8), (16, 24))


def test_a_bare_layer_is_guided_by_its_normalised_features_and_keeps_its_masks():
    layer = nn.TransformerEncoderLayer(16, 2, 16, 0.0, batch_first=True, norm_first=True)
    x, padding = torch.randn(2, 30, 16), torch.arange(30).expand(2, -1) > 25
    before = layer(x, src_key_padding_mask=padding)
    assert unweather.inject_hog(layer, grid=(5, 6)) == ["self_attn"]
    after = layer(x, src_key_padding_mask=padding)
    torch.testing.assert_close(after, before)
    assert prior_gradients(layer, after)[0].abs().max() > 0.1


def test_a_new_host_is_taught_in_a_few_lines():
    class Mine(nn.Module):
        def forward(self, x):
            tokens = x.flatten(2).mT[:, None]
            return (tokens @ tokens.mT).softmax(-1) @ tokens

    def host(layer):
        return inject.Layout(heads=1, grid=lambda x: x.shape[2:]) if type(layer) is Mine else None

    model = nn.Sequential(nn.Conv2d(3, 4, 2, 2), Mine())
    assert unweather.inject_hog(model, hosts=[host]) == ["1"]
    assert prior_gradients(model, model(pictures()))[0].any()


def test_watching_the_child_that_attends_equals_watching_its_block_even_if_it_is_shared():
    model, x = SwinLike(), pictures()
    model.blocks[1].attn = model.blocks[0].attn
    whole, before = copy.deepcopy(model), model(x)

    def host(layer):
        if hasattr(layer, "shift_size"):
            return inject.Layout(2, 4, layer.shift_size, lambda x, size: size)
        return None

    unweather.inject_hog(model)
    unweather.inject_hog(whole, hosts=[host])
    whole.load_state_dict(randomised(model, 0.1).state_dict())
    assert torch.equal(model(x), whole(x))
    assert not torch.equal(model(x), before)
    inject.remove_hog(model)
    assert not any("forward" in vars(module) for module in model.modules())


def test_layers_are_chosen_by_share_or_by_name_and_are_reported(caplog):
    with caplog.at_level("INFO", "unweather"):
        assert len(unweather.inject_hog(window_transformer(blocks=(6, 6, 6, 6)))) == 16
    assert "16 of 24 layers: groups.0.blocks.0, " in caplog.text
    assert unweather.inject_hog(SwinLike(), ["*.2", "blocks.0"]) == ["blocks.0", "blocks.2"]


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda: nn.Conv2d(3, 3, 3), {}, "no attention layer that is known"),
        (Encoder, {}, "does not tell how its tokens lie"),
        (SwinLike, {"layers": "block.0"}, "there are blocks.0"),
        (SwinLike, {"layers": 2}, "share"),
        (SwinLike, {"form": "learnt"}, "learned, smooth, fixed"),
        (SwinLike, {"hosts": [lambda _: inject.Layout(2, patch=1, within="atn")]}, "atn"),
        (SwinLike, {"bins": 0}, "positive"),
        (lambda: window_transformer(hog=True), {}, "already"),
    ],
)
def test_what_cannot_be_injected_is_refused_and_left_alone(make, options, message):
    model = make()
    before = list(model.state_dict())
    with pytest.raises(unweather.UsageError, match=message):
        unweather.inject_hog(model, **options)
    assert list(model.state_dict()) == before


def test_a_wrong_grid_and_too_many_tokens_are_refused():
    with pytest.raises(unweather.UsageError, match="does not fit a grid of 2x3"):
        injected("encoder", patch=8)(pictures())
    with pytest.raises(unweather.UsageError, match="limit is 4096 tokens"):
        injected("multihead")(torch.rand(1, 3, 130, 130))


def test_a_prior_that_does_not_fit_leaves_the_model_alone(tmp_path):
    inject.save_hog(injected("window-transformer"), tmp_path / "prior")
    for model in (window_transformer(heads=4), SwinLike()):
        with pytest.raises(unweather.FileError, match="does not fit"):
            inject.load_hog(model, tmp_path / "prior")
        assert not inject.hog_layers(model)


@pytest.mark.parametrize("hog", [False, True])
@pytest.mark.parametrize("scale", [1, 2])
def test_a_saved_network_comes_back_with_the_prior_that_it_had(hog, scale, tmp_path):
    model, x = window_transformer(hog=hog, scale=scale), pictures()
    inject.remove_hog(model) if hog else unweather.inject_hog(model, 1, form="fixed")
    unweather.save_model(randomised(model), tmp_path / "net")
    output = unweather.load_model(tmp_path / "net")(x)
    assert output.shape == (2, 3, 16 * scale, 24 * scale)
    assert torch.equal(output, model(x))


def test_the_prior_has_a_faster_group_that_waits_for_its_warm_up():
    model = injected("swin-like", trained=False, form="fixed")
    optimizer = torch.optim.AdamW(inject.hog_groups(model, 1e-3))
    schedule, gains = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3]), []
    inject.hog_warmup(optimizer, 2)
    assert sum(len(g["params"]) for g in optimizer.param_groups) == len(list(model.parameters()))
    for _ in range(3):
        optimizer.zero_grad()
        model(pictures()).square().mean().backward()
        optimizer.step()
        schedule.step()
        gains.append(model.blocks[0].hog_prior.gain.abs().max().item())
    assert gains[:2] == [0, 0]
    assert 2e-3 < gains[2] < 1.1e-2
    assert optimizer.param_groups[0]["lr"] == pytest.approx(1e-4)


def test_a_given_guide_ends_with_its_block_whenever_the_backward_pass_comes():
    model, x, other = injected("swin-like"), pictures(), pictures()
    expected = model(x)
    with inject.guided_by(other):
        loss = model(x).sum() + model(x).sum()
    loss.backward()
    assert torch.equal(model(x), expected)


@pytest.mark.parametrize(
    ("size", "grid", "window", "stride"),
    [
        ((33, 33), (16, 16), None, 2),
        ((33, 33), (17, 17), None, 2),
        ((230, 230), (14, 14), None, 16),
        ((48, 64), (8, 8), None, None),
        ((130, 150), (64, 64), 8, 4),
        ((13, 18), (16, 24), 8, 1),
    ],
)
def test_the_guide_is_padded_cropped_or_resized_as_the_host_does(size, grid, window, stride):
    found = _stride_of_host(torch.empty(1, 1, *size), grid, window)
    assert found == (stride and (stride, stride))


def test_priors_in_parts_of_a_model_come_back_as_they_were(tmp_path):
    model, x = window_transformer(blocks=(2, 2)), pictures()
    for radius, group in enumerate(model.groups, 1):
        unweather.inject_hog(group, radius=radius)
    unweather.save_model(randomised(model), tmp_path / "net")
    assert torch.equal(unweather.load_model(tmp_path / "net")(x), model(x))


def test_weights_load_whichever_side_has_the_prior(tmp_path):
    plain, guided, x = SwinLike(), injected("swin-like"), pictures()
    unweather.save_model(plain, tmp_path / "plain")
    unweather.save_model(guided, tmp_path / "guided")
    inject.save_hog(nn.DataParallel(guided), tmp_path / "prior")
    unweather.load_weights(fresh := SwinLike(), tmp_path / "guided")
    assert torch.equal(fresh(x), guided.cpu()(x))
    unweather.load_weights(guided, tmp_path / "plain")
    inject.load_hog(plain, tmp_path / "prior")
    assert torch.equal(guided(x), plain(x))
    with pytest.raises(unweather.UsageError, match="DistributedDataParallel"):
        guided._replicate_for_data_parallel()
