import math

import pytest
import torch
from samples import loss_of

from edgekit.methods.losses import cosine_distance, dist, dkd, kd


def logits(*rows):
    return torch.tensor(rows).log()


def test_kd_is_the_divergence_from_the_teacher_times_t_squared():
    student, teacher = logits([0.5, 0.5]), logits([0.9, 0.1])
    assert loss_of(kd, student, teacher, temperature=1) == pytest.approx(0.9 * math.log(1.8) + 0.1 * math.log(0.2))
    assert loss_of(kd, student, teacher, temperature=2) == pytest.approx(
        4 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5)), rel=1e-5
    )


@pytest.mark.parametrize("temperature", [1, 3])
def test_dkd_is_kd_with_eight_in_place_of_the_teachers_mass_off_the_label(temperature):
    student, teacher = logits([0.2, 0.5, 0.3]), logits([0.1, 0.6, 0.3])
    mass = 1 - float((teacher / temperature).softmax(1)[0, 1])
    whole, others = (loss_of(kd, student[:, c], teacher[:, c], temperature=temperature) for c in ([0, 1, 2], [0, 2]))
    decoupled = loss_of(dkd, student, teacher, torch.tensor([1]), temperature=temperature)
    assert decoupled == pytest.approx(float(whole + (8 - mass) * others), abs=1e-5)


def test_dist_counts_only_the_order_of_preferences():
    teacher = logits([0.9, 0.1], [0.2, 0.8])
    assert loss_of(dist, logits([0.6, 0.4], [0.45, 0.55]), teacher, temperature=1) == pytest.approx(0, abs=1e-5)
    assert loss_of(dist, logits([0.4, 0.6], [0.7, 0.3]), teacher, temperature=1) == pytest.approx(4)


def test_feature_matching_is_the_mean_cosine_distance():
    assert cosine_distance(torch.tensor([[2.0, 0], [0, 1]]), torch.tensor([[1.0, 0], [1, 0]])) == pytest.approx(0.5)
