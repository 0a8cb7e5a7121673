"""A test that keeps two scripts in step. From this folder: pytest test_training.py"""


def test_mixed_precision(assert_trains_alike):
    assert_trains_alike("transformer_torch.py", "transformer_torch.py --bf16", dtype="bfloat16")
