import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from grader.authoring import right, wrong


def train_gan_in_turns(
    generator: nn.Module,
    discriminator: nn.Module,
    g_optimizer: Optimizer,
    d_optimizer: Optimizer,
    batches: list[tuple[Tensor, Tensor]],
) -> None:
    """Score the fakes twice: detached for the discriminator's step, and attached after it. The
    generator runs once, since nothing writes to its weights until the end.
    """
    for real, noise in batches:
        fake = generator(noise)
        d_loss = (
            F.softplus(-discriminator(real)).mean()
            + F.softplus(discriminator(fake.detach())).mean()
        )
        d_optimizer.zero_grad()
        d_loss.backward()
        d_optimizer.step()

        g_loss = F.softplus(-discriminator(fake)).mean()
        g_optimizer.zero_grad()
        g_loss.backward()
        g_optimizer.step()


@right
def two_whole_passes(
    generator: nn.Module,
    discriminator: nn.Module,
    g_optimizer: Optimizer,
    d_optimizer: Optimizer,
    batches: list[tuple[Tensor, Tensor]],
) -> None:
    """Give each step a forward pass of its own, and share nothing. `zero_grad` just before each
    backward clears what the other loss left.
    """
    for real, noise in batches:
        d_loss = (
            F.softplus(-discriminator(real)).mean()
            + F.softplus(discriminator(generator(noise))).mean()
        )
        d_optimizer.zero_grad()
        d_loss.backward()
        d_optimizer.step()

        g_loss = F.softplus(-discriminator(generator(noise))).mean()
        g_optimizer.zero_grad()
        g_loss.backward()
        g_optimizer.step()


@wrong("gradient")
def steps_last(
    generator: nn.Module,
    discriminator: nn.Module,
    g_optimizer: Optimizer,
    d_optimizer: Optimizer,
    batches: list[tuple[Tensor, Tensor]],
) -> None:
    """Both losses reach both networks, so each one follows the sum of its own loss and its
    opponent's.
    """
    for real, noise in batches:
        fake_score = discriminator(generator(noise))
        d_loss = F.softplus(-discriminator(real)).mean() + F.softplus(fake_score).mean()
        g_loss = F.softplus(-fake_score).mean()
        d_optimizer.zero_grad()
        g_optimizer.zero_grad()
        d_loss.backward(retain_graph=True)
        g_loss.backward()
        d_optimizer.step()
        g_optimizer.step()


@wrong("gradient")
def old_discriminator(
    generator: nn.Module,
    discriminator: nn.Module,
    g_optimizer: Optimizer,
    d_optimizer: Optimizer,
    batches: list[tuple[Tensor, Tensor]],
) -> None:
    """The generator follows the discriminator as it was before its step. That is a sound way to
    train a GAN, but the contract asks for the updated one.
    """
    for real, noise in batches:
        fake_score = discriminator(generator(noise))
        d_loss = F.softplus(-discriminator(real)).mean() + F.softplus(fake_score).mean()
        g_loss = F.softplus(-fake_score).mean()
        d_optimizer.zero_grad()
        g_optimizer.zero_grad()
        d_loss.backward(inputs=list(discriminator.parameters()), retain_graph=True)
        g_loss.backward(inputs=list(generator.parameters()))
        d_optimizer.step()
        g_optimizer.step()


@wrong("no-gradient")
def detached_for_both(
    generator: nn.Module,
    discriminator: nn.Module,
    g_optimizer: Optimizer,
    d_optimizer: Optimizer,
    batches: list[tuple[Tensor, Tensor]],
) -> None:
    """The fakes are cut off from the generator in its own loss too, so it never learns."""
    for real, noise in batches:
        fake = generator(noise).detach()
        d_loss = F.softplus(-discriminator(real)).mean() + F.softplus(discriminator(fake)).mean()
        d_optimizer.zero_grad()
        d_loss.backward()
        d_optimizer.step()
        g_loss = F.softplus(-discriminator(fake)).mean()
        g_optimizer.zero_grad()
        g_loss.backward()
        g_optimizer.step()


@wrong("gradient")
def cleared_too_early(
    generator: nn.Module,
    discriminator: nn.Module,
    g_optimizer: Optimizer,
    d_optimizer: Optimizer,
    batches: list[tuple[Tensor, Tensor]],
) -> None:
    """`g_loss` leaves gradients in the discriminator, and they are still there at its next step."""
    for real, noise in batches:
        fake = generator(noise)
        d_loss = (
            F.softplus(-discriminator(real)).mean()
            + F.softplus(discriminator(fake.detach())).mean()
        )
        d_loss.backward()
        d_optimizer.step()
        d_optimizer.zero_grad()
        F.softplus(-discriminator(fake)).mean().backward()
        g_optimizer.step()
        g_optimizer.zero_grad()
