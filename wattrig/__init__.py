"""Counter-and-power datasets from simulators and live servers, and power models from datasets.

    import wattrig

    dataset = wattrig.sample_dataset("sample")  # or `record`, `run_campaign` or `import_paths`
    frame = dataset.to_pandas(features="paper")
    model = wattrig.train(dataset, "linear")
    wattrig.emit(model, "c", "firmware")

Each name is loaded when it is first used. Progress goes to the logger `wattrig`.
"""

from collector.lazy import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
