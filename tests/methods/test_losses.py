import math

import pytest
import torch

from edgekit.methods.losses import dist, dkd, feature_matching, kd


def logits(*rows):
    return torch.tensor(rows).log()


def test_kd_is_the_divergence_from_the_teacher_times_t_squared():
    student, teacher = logits([0.5, 0.5]), logits([0.9, 0.1])
    assert kd(student, teacher, 1) == pytest.approx(0.9 * math.log(1.8) + 0.1 * math.log(0.2))
    assert kd(student, teacher, 2) == pytest.approx(4 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5)), rel=1e-5)


@pytest.mark.parametrize("temperature", [1, 3])
def test_dkd_equals_kd_when_beta_is_the_teachers_mass_off_the_label(temperature):
    student, teacher = logits([0.2, 0.5, 0.3]), logits([0.1, 0.6, 0.3])
    beta = 1 - float((teacher / temperature).softmax(1)[0, 1])
    assert dkd(student, teacher, torch.tensor([1]), temperature, beta) == pytest.approx(
        float(kd(student, teacher, temperature)), abs=1e-5
    )


def test_dist_counts_only_the_order_of_preferences():
    teacher = logits([0.9, 0.1], [0.2, 0.8])
    assert dist(logits([0.6, 0.4], [0.45, 0.55]), teacher, 1) == pytest.approx(0, abs=1e-5)
    assert dist(logits([0.4, 0.6], [0.7, 0.3]), teacher, 1) == pytest.approx(4)


def test_feature_matching_is_the_mean_cosine_distance():
    assert feature_matching(torch.tensor([[2.0, 0], [0, 1]]), torch.tensor([[1.0, 0], [1, 0]])) == pytest.approx(0.5)
