"""Camera frames into a PyTorch model on its own stream, with a viewer that cannot slow it."""

import argparse
import multiprocessing
import os
import time

import torch

import ipcpipe

RING, FRAMES = f"camera-{os.getpid()}", 90


def camera(device: str) -> None:
    with ipcpipe.create(RING, (1, 240, 320, 3), "uint8", slots=8, device=device) as writer:
        writer.wait_for_readers(1, timeout=60)
        while len(ipcpipe.status(RING).readers) < 2:  # Only so that this demo's viewer sees some.
            time.sleep(0.01)
        for frame in range(FRAMES):
            with writer.claim() as block:
                block.array[:] = 20
                block.array[..., frame % 3] = 200 + frame % 50
                block.metadata = {"frame": frame, "colour": frame % 3}
            time.sleep(0.005)


def viewer() -> None:
    with ipcpipe.attach(RING, device="cpu", lossy=True, label="viewer", timeout=60) as reader:
        for block in reader:
            assert block.array.max() == 200 + block.metadata["frame"] % 50
            time.sleep(0.05)
    print(f"the viewer showed {reader.totals.blocks} and skipped {reader.totals.skipped_blocks}")


def colour_model() -> torch.nn.Module:
    """Names a frame's strongest colour."""
    mix = torch.nn.Conv2d(3, 3, 3, bias=False)
    torch.nn.init.dirac_(mix.weight)
    return torch.nn.Sequential(mix, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())


def infer() -> None:
    answers, truth = [], []
    with ipcpipe.attach(RING, label="model", timeout=60) as reader:
        stream = None if reader.device == "cpu" else torch.cuda.Stream(reader.device)
        with torch.cuda.stream(stream), torch.inference_mode():
            model = colour_model().to(reader.device)
            for block in reader:
                frame = torch.from_dlpack(block)  # No copy; the release waits for this stream.
                answers.append(model(frame.permute(0, 3, 1, 2) / 255).argmax(dim=1))
                truth.append(block.metadata["colour"])
            assert torch.cat(answers).tolist() == truth
    print(f"the model named the colour of all {len(truth)} frames")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    fork = multiprocessing.get_context("fork")  # Safe: nothing has touched CUDA yet.
    fork.Process(target=camera, args=(parser.parse_args().device,)).start()
    fork.Process(target=viewer).start()
    infer()
