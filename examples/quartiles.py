"""Print the quartiles of the amounts in sales.csv, and plot their distribution."""

import matplotlib.pyplot as plt
import pandas as pd

amounts = pd.read_csv("sales.csv")["amount"]
quartiles = amounts.quantile([0.25, 0.5, 0.75])
for name, value in zip(("Q1", "median", "Q3"), quartiles, strict=True):
    print(f"{name:<7}{value:8.2f}")

figure, axes = plt.subplots()
axes.hist(amounts, bins=40)
for value in quartiles:
    axes.axvline(value, color="black", linestyle="--", linewidth=1)
axes.set(title=f"{len(amounts):,} sales and their quartiles", xlabel="Amount", ylabel="Sales")
figure.savefig("quartiles.png")
