pontoon_tests(pt_ops)
