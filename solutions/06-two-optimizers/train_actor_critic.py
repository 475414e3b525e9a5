import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

from grader.authoring import right, wrong


def train_actor_critic(
    actor: nn.Module,
    critic: nn.Module,
    actor_optimizer: Optimizer,
    critic_optimizer: Optimizer,
    batches: list[tuple[Tensor, Tensor, Tensor]],
) -> None:
    """Take both gradients before either step, and use `inputs=` to keep the actor's loss out of
    the critic.
    """
    for state, action, reward in batches:
        critic_loss = F.mse_loss(critic(torch.cat([state, action], dim=1)), reward)
        actor_loss = -critic(torch.cat([state, actor(state)], dim=1)).mean()

        critic_optimizer.zero_grad()
        actor_optimizer.zero_grad()
        critic_loss.backward()
        actor_loss.backward(inputs=list(actor.parameters()))
        critic_optimizer.step()
        actor_optimizer.step()


@right
def actor_first(
    actor: nn.Module,
    critic: nn.Module,
    actor_optimizer: Optimizer,
    critic_optimizer: Optimizer,
    batches: list[tuple[Tensor, Tensor, Tensor]],
) -> None:
    """Let the actor go first. `critic_loss` saved none of the actor's weights, and the critic's
    `zero_grad` clears what the actor's loss left there.
    """
    for state, action, reward in batches:
        critic_loss = F.mse_loss(critic(torch.cat([state, action], dim=1)), reward)
        actor_loss = -critic(torch.cat([state, actor(state)], dim=1)).mean()

        actor_optimizer.zero_grad()
        actor_loss.backward()
        actor_optimizer.step()

        critic_optimizer.zero_grad()
        critic_loss.backward()
        critic_optimizer.step()


@wrong("gradient")
def steps_last(
    actor: nn.Module,
    critic: nn.Module,
    actor_optimizer: Optimizer,
    critic_optimizer: Optimizer,
    batches: list[tuple[Tensor, Tensor, Tensor]],
) -> None:
    """The actor's loss has leaked into the critic, which now learns to praise the actor as well
    as to predict the reward.
    """
    for state, action, reward in batches:
        critic_loss = F.mse_loss(critic(torch.cat([state, action], dim=1)), reward)
        actor_loss = -critic(torch.cat([state, actor(state)], dim=1)).mean()
        critic_optimizer.zero_grad()
        actor_optimizer.zero_grad()
        critic_loss.backward()
        actor_loss.backward()
        critic_optimizer.step()
        actor_optimizer.step()


@wrong("gradient")
def updated_critic(
    actor: nn.Module,
    critic: nn.Module,
    actor_optimizer: Optimizer,
    critic_optimizer: Optimizer,
    batches: list[tuple[Tensor, Tensor, Tensor]],
) -> None:
    """The actor follows the critic as it is after its step. Many algorithms do that, but this
    contract asks for the critic that the batch found.
    """
    for state, action, reward in batches:
        critic_loss = F.mse_loss(critic(torch.cat([state, action], dim=1)), reward)
        critic_optimizer.zero_grad()
        critic_loss.backward()
        critic_optimizer.step()
        actor_loss = -critic(torch.cat([state, actor(state)], dim=1)).mean()
        actor_optimizer.zero_grad()
        actor_loss.backward()
        actor_optimizer.step()


@wrong("no-gradient")
def detached_action(
    actor: nn.Module,
    critic: nn.Module,
    actor_optimizer: Optimizer,
    critic_optimizer: Optimizer,
    batches: list[tuple[Tensor, Tensor, Tensor]],
) -> None:
    """The action is the actor's only link to its loss, and it has been cut."""
    for state, action, reward in batches:
        critic_loss = F.mse_loss(critic(torch.cat([state, action], dim=1)), reward)
        critic_optimizer.zero_grad()
        critic_loss.backward()
        critic_optimizer.step()
        actor_loss = -critic(torch.cat([state, actor(state).detach()], dim=1)).mean()
        actor_optimizer.zero_grad()
        actor_loss.backward()
        actor_optimizer.step()
