"""Healthy training with real libraries gets no finding, and learns what it does untraced.

`.ci/run newest` installs them.
"""

from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import grader

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
STEPS = 14


def language_model(kind):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 50}
    if kind != "gpt2":
        sizes |= {"intermediate_size": 32, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config)


def with_trainer(model, **options):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    data = [{"input_ids": row, "labels": row} for row in torch.randint(50, (16, 8))]
    options |= {"max_steps": STEPS, "save_strategy": "no", "report_to": [], "use_cpu": True}
    transformers.Trainer(
        model, transformers.TrainingArguments("out", **options), train_dataset=data
    ).train()
    return model


def gpt2():
    return with_trainer(language_model("gpt2"), gradient_accumulation_steps=2)


def checkpointed_llama_in_bfloat16():
    return with_trainer(language_model("llama"), gradient_checkpointing=True, bf16=True)


def mixture_of_experts():
    return with_trainer(language_model("mixtral"))


def lora():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(lora_dropout=0.1, task_type="CAUSAL_LM")
    return with_trainer(peft.get_peft_model(language_model("llama"), config))


def lightning():
    library = pytest.importorskip("lightning")

    class Classifier(library.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(
                nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Flatten(), nn.Linear(16, 3)
            )

        def training_step(self, batch):
            self.log("loss", loss := nn.functional.cross_entropy(self.net(batch[0]), batch[1]))
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    data = TensorDataset(torch.randn(32, 1, 4, 4), torch.randint(3, (32,)))
    options = {"logger": False, "enable_checkpointing": False, "accelerator": "cpu"}
    trainer = library.Trainer(max_steps=STEPS, gradient_clip_val=1, **options)
    trainer.fit(model := Classifier(), DataLoader(data, 4, shuffle=True))
    return model


def graph_network():
    layers = pytest.importorskip("torch_geometric.nn")
    model = nn.ModuleList([layers.GCNConv(4, 4), layers.GATConv(4, 4), layers.SAGEConv(4, 2)])
    optimizer, edges = torch.optim.Adam(model.parameters()), torch.randint(10, (2, 30))
    for _ in range(STEPS):
        x = torch.randn(10, 4)
        for layer in model:
            x = layer(x.relu(), edges)
        optimizer.zero_grad()
        x.square().mean().backward()
        optimizer.step()
    return model


@pytest.mark.parametrize(
    "train",
    [gpt2, checkpointed_llama_in_bfloat16, mixture_of_experts, lora, lightning, graph_network],
)
def test_healthy_training(train):
    weights = []
    for context in (nullcontext(), trace := grader.trace()):
        torch.manual_seed(0)
        with context:
            weights.append(list(train().parameters()))
    assert all(map(torch.equal, *weights))
    assert not trace.findings and not trace.blind_spots
