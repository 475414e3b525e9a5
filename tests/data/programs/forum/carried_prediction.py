"""Train online, and carry each frame's prediction into the next frame's loss."""
import torch
import torch.nn.functional as F
from torch import nn

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.dynamics, self.decoder = nn.Linear(2, 8), nn.Linear(8, 8), nn.Linear(8, 2)
    def forward(self, x):
        enc = torch.tanh(self.encoder(x))
        rollout = self.dynamics(enc)
        return enc, self.decoder(enc), rollout, self.decoder(rollout)

model = Model()
optimizer = torch.optim.Adam(model.parameters())
frames = torch.randn(50, 6, 2)
enc_pred = None
for x, next_x in zip(frames, frames[1:]):
    enc, recon, rollout, pred = model(x)
    loss = F.mse_loss(recon, x) + F.mse_loss(pred, next_x)
    loss = loss + 0.1 * F.mse_loss(torch.cdist(x, x), torch.cdist(enc, enc))
    if enc_pred is not None:
        loss = loss + F.mse_loss(enc, enc_pred)
    loss.backward(retain_graph=True)
    optimizer.step()
    optimizer.zero_grad()
    enc_pred = rollout
