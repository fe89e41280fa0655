"""Run under torchrun: several jobs in one launch, since each launch imports MONAI once per rank.

Each rank notes the files that it opens for writing, and the network that it ends a training with.
"""

import json
import os
import sys
from pathlib import Path

import torch

from causal_imaging.bundle.commands import open_workflow
from causal_imaging.errors import print_user_errors_as_one_line

RANK = os.environ["RANK"]
folder, written = Path(sys.argv[1]), []


def note_writes(event, arguments):
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        written.append(str(arguments[0]))


sys.addaudithook(note_writes)
print_user_errors_as_one_line()
for name, (bundle, config, settings) in json.loads((folder / "jobs.json").read_text()).items():
    written.clear()
    overlays = ["multi_gpu_train.json"] if config == "train" else []
    workflow = open_workflow(bundle, config, overlays, output_dir=folder / name, **settings)
    workflow.run()
    workflow.finalize()
    files = [path for path in written if path.startswith(str(folder / name))]
    network = workflow.parser.get_parsed_content("network").state_dict()
    torch.save({"written": files, "network": network}, folder / f"{name}.{RANK}.pt")
