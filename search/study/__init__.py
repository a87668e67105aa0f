"""What a study is: its options, its plan and its search space."""
