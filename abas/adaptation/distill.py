"""TransDistill (Jiang et al., 2020, equations 2 to 6): the top exit teaches the early ones.

The loss is w(x) JSD(softmax(student / T), softmax(teacher / T)), where w is 1 if the teacher
gives two augmented views of x the same class, and alpha if not.
"""

import math

import torch
from torch import Tensor


def jensen_shannon(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """The divergence for each sample. The teacher gets no gradient."""
    log_p = (student / temperature).log_softmax(-1)
    log_q = (teacher.detach() / temperature).log_softmax(-1)
    log_m = torch.logaddexp(log_p, log_q) - math.log(2)
    return (log_p.exp() * (log_p - log_m) + log_q.exp() * (log_q - log_m)).sum(-1) / 2


def trans_distill(
    students: Tensor, teacher: Tensor, teacher_again: Tensor, temperature: float, alpha: float
) -> Tensor:
    """The sum over `students` [exits, B, K]. `teacher_again` is the teacher on the other view."""
    weights = torch.where(teacher.argmax(1) == teacher_again.argmax(1), 1.0, alpha)
    return (jensen_shannon(students, teacher, temperature) * weights).mean(1).sum()
