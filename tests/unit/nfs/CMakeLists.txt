pontoon_tests(pt_nfs)
