import torch

from edgekit.data import augment
from edgekit.data.augment import cut_mixed, maps_in_view, random_views
from edgekit.settings.recipe import AugmentSettings


def ramps(count):
    """Red grows to the right, and green downwards."""
    ramp = torch.linspace(0, 255, 64)
    return torch.stack([ramp.expand(64, 64), ramp[:, None].expand(64, 64), torch.zeros(64, 64)]).expand(
        count, 3, 64, 64
    )


def test_windows_say_where_each_view_lies():
    torch.manual_seed(0)
    views = random_views(ramps(20).to(torch.uint8), 16, AugmentSettings(min_crop=0.2, flip=True, colour=0))
    assert (maps_in_view(ramps(20), views.windows, 16) - views.images).abs().max() < 3
    assert set(views.windows[:, 0, 0].sign().tolist()) == {-1, 1}


def test_flips_can_be_turned_off():
    views = random_views(ramps(20).to(torch.uint8), 16, AugmentSettings(min_crop=0.5, flip=False, colour=0.3)).images
    assert (views[:, 0, 0, 0] < views[:, 0, 0, -1]).all()


def test_a_gpu_cuts_the_same_views_as_a_cpu():
    ramp = torch.linspace(0, 255, 96)
    images = torch.stack([ramp.expand(96, 96), ramp[:, None].expand(96, 96), torch.zeros(96, 96)]).byte()
    images, settings = images.expand(16, -1, -1, -1), AugmentSettings(min_crop=0.4, flip=True, colour=0)
    torch.manual_seed(0)
    crops = [augment._draw_crop((96, 96), settings, *draws) for draws in torch.rand(16, 6).tolist()]
    with torch.autocast("cpu"):
        together = augment._cut_together(images, crops, torch.tensor([crop.window for crop in crops]), 48)
    assert (together.float() - augment._cut_one_by_one(images, crops, 48)).abs().max() <= 2


def test_a_mixed_view_has_the_photo_before_it_exactly_where_the_strip_says():
    torch.manual_seed(0)
    for size in (32, 84, 128, 160):
        images = torch.arange(3, dtype=torch.uint8).view(3, 1, 1, 1).expand(3, 3, size, size)
        mixed, strip = cut_mixed(images)
        assert 0 < strip.float().mean() <= 0.5
        assert torch.equal(mixed[1, 0], (~strip[0, 0]).to(torch.uint8))
