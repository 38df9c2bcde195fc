from tonguearray.jit import kernel


def test_a_kernel_runs_where_no_cache_can_be_written():
    made = {}
    exec(compile("def twice(x): return 2 * x", "/no/such/folder/kernels.py", "exec"), made)
    assert kernel(made["twice"])(21) == 42
