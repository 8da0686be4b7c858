"""What a smaller file loses: odds, KL divergence, answers and drift."""
