"""The same training by Lightning:

lockstep diff gpt_loop.py gpt_lightning.py
"""

import lightning
from gpt_loop import build, examples, optimizer_and_schedule
from torch.utils.data import DataLoader


class LanguageModel(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.gpt = build()

    def training_step(self, batch):
        return self.gpt(**batch).loss

    def configure_optimizers(self):
        optimizer, schedule = optimizer_and_schedule(self)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


trainer = lightning.Trainer(max_epochs=1, gradient_clip_val=1.0, accelerator="cpu")
trainer.fit(LanguageModel(), DataLoader(examples(), batch_size=16))
