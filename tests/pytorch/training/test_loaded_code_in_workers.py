"""What a load rebuilt by value goes on to DataLoader workers."""


def test_a_dataset_and_its_functions_under_every_start_method(run_script):
    run_script(
        """
        import achar, dataclasses, torch
        SCALE = 3
        @dataclasses.dataclass
        class Batch:
            values: list
        class Squares(torch.utils.data.Dataset):
            def __init__(self): self.transform = lambda index: index * index * SCALE
            def __len__(self): return 3
            def __getitem__(self, index): return self.transform(index)
        achar.save((Squares(), lambda rows: Batch(rows), Batch), "data.npz")
        """
    )
    run_script(
        """
        import achar, torch
        if __name__ == "__main__":
            dataset, collate, Batch = achar.load("data.npz", trust=True)
            for method in ("fork", "spawn", "forkserver"):
                loader = torch.utils.data.DataLoader(
                    dataset, 3, num_workers=1, collate_fn=collate, multiprocessing_context=method
                )
                assert list(loader) == [Batch([0, 3, 12])]
        """
    )
